"""Decides what may come before a reply's answer: a think block of some length, and a header."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from maskwright.engine.checks import check_integer
from maskwright.engine.request import Thinking
from maskwright.guided import Vocabulary
from maskwright.guided.calls.syntax import any_of
from maskwright.runtime.task import Chat, Reasoning, Task
from maskwright.templates.turn import Turn

_TOKENS_FOR_EFFORT: dict[str | None, int] = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}
_TAIL_TOKENS = 128  # enough for a delimiter and a header that are spelled byte by byte


def effort_variables(reasoning: Reasoning) -> dict[str, Any]:
    """The chat template variables that stand for the reasoning effort."""
    if reasoning.effort is None:
        return {}
    if reasoning.effort == "none":
        return {"enable_thinking": False}
    return {"enable_thinking": True, "reasoning_effort": reasoning.effort}


class ThinkingFormat:
    """A turn's delimiters and header as tokens. Unless it `is_enabled`, there is only the header."""

    def __init__(self, turn: Turn, tokenizer: Any, vocabulary: Vocabulary, is_enabled: bool) -> None:
        self._vocabulary = vocabulary
        self._added = {name: token for name, token in tokenizer.get_added_vocab().items() if token < vocabulary.size}
        self._names = {token: name.encode() for name, token in self._added.items()}
        self._header = turn.calls.header
        self._opening, self._closing = turn.thinking if turn.thinking and is_enabled else ("", "")
        start, end = self._encode(self._opening), self._encode(self._closing)
        self.can_think = bool(start and end)
        self._format = Thinking(header=self._encode(self._header), line_breaks=0 if self._header else 2)
        if self.can_think:
            tags = {tokens[0] for tokens in (start, end) if len(tokens) == 1 and tokens[0] in self._names}
            reserved = frozenset(tag for tag in tags if self._names[tag].decode() not in turn.calls.markup)
            end_text = b"" if end[0] in self._names else self._closing.encode()
            self._format = replace(self._format, start=start, end=end, end_text=end_text, reserved=reserved)

    def for_task(self, task: Task, prompt: Sequence[int], variables: Mapping[str, Any]) -> Thinking | None:
        """`variables` are those that the template was given."""
        budget, thinking = task.reasoning.budget, self._format
        if budget is not None:
            check_integer("thinking_token_budget", budget, 0)
        if not (self.can_think or self._header):
            return None
        if not (isinstance(task.prompt, Chat) or task.constraint or budget is not None):
            return None  # a free text completion is the model's raw text, tags and all
        is_off = variables.get("enable_thinking") is False
        if is_off or task.reasoning.effort == "none":
            budget = 0
        elif budget is None:
            budget = _TOKENS_FOR_EFFORT.get(task.reasoning.effort)
        tail = self._tail(prompt, task.continues_prompt)
        block = self._block_in(tail, task.continues_prompt)
        if block == "open":
            return replace(thinking, is_open=True, budget=budget)
        starts_turn = isinstance(task.prompt, Chat) and task.prompt.add_generation_prompt and not task.continues_prompt
        has_header = bool(self._header) and tail.endswith(self._header.rstrip())
        if has_header or not starts_turn:
            thinking = replace(thinking, header=())
        if block == "closed" or has_header or task.continues_prompt or is_off or (self._header and budget == 0):
            thinking = replace(thinking, start=())
        return replace(thinking, budget=budget) if thinking.start or thinking.header else None

    def _block_in(self, tail: str, mid_reply: bool) -> str:
        """Whether the prompt leaves a think block `"open"` or `"closed"`, or "" for neither.

        Delimiters inside a message must not count, so unless it ends in `mid_reply` no text may follow them.
        """
        if not self.can_think:
            return ""
        marks = {"open": self._opening.strip(), "closed": self._closing}
        ends = {block: tail.rfind(mark) + len(mark) for block, mark in marks.items() if mark in tail}
        last = max(ends, key=ends.__getitem__, default="")
        if last == "closed" and self._header and not tail.removesuffix(self._closing).rstrip().endswith(marks["open"]):
            return ""  # where reasoning is a message of its own, any other message ends as it does
        return last if last and (mid_reply or ends[last] == len(tail)) else ""

    def _tail(self, prompt: Sequence[int], mid_reply: bool) -> str:
        """The text of the prompt's end. In `mid_reply`, that is all since the last control token of another kind."""
        pieces, own = self._vocabulary.tokens, {*self._format.start, *self._format.end}
        last = prompt[-_TAIL_TOKENS:]
        if mid_reply:
            last = list(takewhile(lambda token: pieces[token] or token in own, reversed(prompt)))[::-1]
        text = b"".join(pieces[token] or self._names.get(token, b"") for token in last)
        return text.decode(errors="replace").rstrip()

    def _encode(self, text: str) -> tuple[int, ...]:
        """Empty if the model cannot write `text`."""
        names = [name for name in self._added if name.strip() and name in text]
        tokens: list[int] = []
        for part in filter(None, re.split(f"({any_of(names)})", text)):
            if (more := [self._added[part]] if part in names else self._vocabulary.encode(part)) is None:
                return ()
            tokens += more
        return tuple(tokens)
