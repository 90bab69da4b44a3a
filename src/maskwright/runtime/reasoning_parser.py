"""Separates a choice's reasoning from its answer, and reads it as text."""

import codecs
from collections.abc import Sequence

from maskwright.engine.request import Thinking
from maskwright.engine.sequences.reasoning import ReasoningState
from maskwright.guided import Vocabulary


class ReasoningParser:
    """The texts that it returns add up to the reasoning, without its delimiters and the whitespace around it."""

    def __init__(self, thinking: Thinking | None, vocabulary: Vocabulary) -> None:
        self._state = ReasoningState(thinking, vocabulary)
        self._vocabulary = vocabulary
        self._closing = thinking.end_text.decode() if thinking else ""
        self._tags = thinking.reserved if thinking else frozenset()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: str | None = None  # what may turn out to be the end; None before any reasoning

    def feed(self, token_ids: Sequence[int]) -> tuple[int, str]:
        """Returns how many of the tokens come before the answer, and the new reasoning."""
        state, before, thought = self._state, self._state.length, []
        for token in token_ids:
            if state.is_open and not (state.is_closing(token) or token in self._tags):
                thought.append(token)
            if not state.take(token):
                break
        if state.pending:  # the engine holds an opening back until it is whole, so this is the answer's start
            state.leave()
        return state.length - before, self._text(self._decoder.decode(self._vocabulary.decode(thought)))

    def _text(self, new: str) -> str:
        text, closing = new.lstrip() if self._held is None else self._held + new, self._closing
        starts = range(max(0, len(text) - len(closing)), len(text) + 1)
        end = (
            text.find(closing)
            if closing and closing in text
            else next(at for at in starts if closing.startswith(text[at:]))
        )
        shown = text[:end].rstrip()
        if text:
            self._held = text[len(shown) :]
        return shown
