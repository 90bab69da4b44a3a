"""Finds what stands around the content of a turn: the header before it, and the tokens that end it."""

import re
from collections.abc import Collection

from maskwright.guided.calls.syntax import ID, NAME
from maskwright.templates.probing.samples import CALL_ID, MARK, QUESTION, TOOL, Samples, answer
from maskwright.templates.probing.thinking import Delimiters

_LABELLED_ID = re.compile(rf',\s*"id":\s*"{CALL_ID.pattern}"|\[CALL_ID\]{CALL_ID.pattern}')


class Frame:
    """`stops` are the names of the tokens that the model's configs give as EOS."""

    def __init__(self, samples: Samples, thinking: Delimiters | None, stops: Collection[str]) -> None:
        self._samples, self._thinking, self.stops = samples, thinking, stops
        self.before, is_shown, self.tail = samples.reply(answer()).partition(MARK)
        self.header = ""
        """What the model must write before its content, such as Harmony's channel."""
        if is_shown and (header := self.from_start(self.before)).strip():
            self.header = header
        # Some templates have no end-of-turn token, so the next turn's header ends the reply.
        tails = (self.tail, samples.reply(answer(), QUESTION).partition(MARK)[2])
        self.end = next(filter(None, (samples.first_token(tail.lstrip()) for tail in tails)), "")
        """The token after the content."""

    def from_start(self, text: str) -> str:
        """Cuts the start of a rendered turn to what the model writes after the prompt and its reasoning."""
        samples = self._samples
        shared = samples.shared_start(text, samples.prompt)
        if self._after_thinking(samples.prompt.removeprefix(shared)).strip():  # the prompt is unlike an earlier turn
            shared = max(shared, samples.shared_start(text, self.before), key=len)
        return self._after_thinking(text.removeprefix(shared))

    def head(self, text: str) -> str:
        """Cuts the start of a turn of calls. In a header, a leading space is part of the first word's token."""
        head = self.from_start(text)
        return head.lstrip("\n" if self.header else None)

    def to_end(self, text: str, markup: str) -> tuple[str, str]:
        """Cuts the end of a turn of calls to what the model writes. Returns that and the turn's own stop token, if any.

        A token that is in `markup` occurs in mid-turn, so it is not taken for a stop.
        """
        samples, text = self._samples, text.rstrip()
        ending = text.removesuffix(samples.shared_end(text, self.tail.rstrip()))
        tokens = samples.tokens_in(ending)
        for token in tokens:
            if token in self.stops or (token == self.end and token not in markup):
                return ending.partition(token)[0].rstrip(), ""
        if (
            tokens
            and text.endswith(last := tokens[-1])
            and ending == text
            and last in samples.special
            and last not in markup
        ):
            return ending.removesuffix(last).rstrip(), last
        return ending.rstrip(), ""

    def _after_thinking(self, text: str) -> str:
        return self._thinking.after(text) if self._thinking else text


def with_slots(text: str) -> str:
    """Puts slots in place of a sample's name and ids. An id that has a label is dropped: the server makes ids."""
    return CALL_ID.sub(lambda _: ID, without_labelled_ids(text)).replace(TOOL, NAME)


def without_labelled_ids(text: str) -> str:
    return _LABELLED_ID.sub("", text)
