"""What `usage.prompt_tokens` shows of a remote server's prompt. It is all that some servers tell."""

from collections.abc import Sequence

from maskwright.doctor.experiments import Kind
from maskwright.doctor.results import Result

_BOS_TOKENS = 2
"""Servers differ in whether they count a BOS or a prefix space."""
_FAR_TOO_LONG = 64
"""Extra prompt tokens that no other spelling of the turns, and no one-line system message, accounts for."""


class Counts:
    def __init__(self, results: Sequence[Result]) -> None:
        self._runs = {result.kind: result for result in results if result.reply.prompt_tokens}

    def of(self, kind: Kind) -> int | None:
        return self._runs[kind].reply.prompt_tokens if kind in self._runs else None

    @property
    def are_sound(self) -> bool:
        """Some servers report a constant, use another tokenizer, or leave out what their prefix cache held."""
        same_prompt = {self.of(Kind.REPLAY), self.of(Kind.COUNT)} - {None}
        is_constant = len(self._runs) > 1 and len(set(map(self.of, self._runs))) == 1
        return len(same_prompt) <= 1 and not is_constant and abs(self._extra(Kind.PROBE)) <= _BOS_TOKENS

    def differ_in(self, result: Result) -> bool:
        """Whether the server read another number of tokens than the reference did."""
        return abs(result.extra_tokens or 0) > _BOS_TOKENS and self.are_sound

    def agree_in(self, chat: Result) -> bool:
        """A small gap that is the same for one turn and for four comes from the counting, not from the template."""
        gaps = {self._runs[kind].extra_tokens if kind in self._runs else None for kind in (Kind.FREE, Kind.CHAT_PROBE)}
        is_offset = len(gaps) == 1 and chat.extra_tokens is not None and abs(chat.extra_tokens) <= _BOS_TOKENS
        return chat.extra_tokens == 0 or is_offset

    @property
    def lengths(self) -> str | None:
        """The two lengths of the request's prompt as a clause, if they differ."""
        if Kind.FREE not in self._runs or not self.differ_in(self._runs[Kind.FREE]):
            return None
        return f"its prompt has {self.of(Kind.FREE)} tokens, and the model's own has {self._own(Kind.FREE)}"

    @property
    def is_far_too_long(self) -> bool:
        """A gap that grows with the text, as it does from the fixed chat's, may be another tokenizer's."""
        extra, probe_extra = float(self._extra(Kind.FREE)), self._extra(Kind.CHAT_PROBE)
        if 0 < probe_extra < _FAR_TOO_LONG:
            extra -= self._own(Kind.FREE) * probe_extra / self._own(Kind.CHAT_PROBE)
        return self.are_sound and extra >= _FAR_TOO_LONG

    @property
    def ignore_oldest_words(self) -> bool:
        """Whether words come or go at the prompt's start without changing the count."""
        whole, reworded = self.of(Kind.COUNT), self.of(Kind.REWORDED)
        if whole is None or reworded is None or not self.are_sound:
            return False
        return 2 * abs(whole - reworded) < self._runs[Kind.REWORDED].experiment.words_changed

    @property
    def ignore_tools(self) -> bool:
        """For a request with tools, whether its prompt is as long without them."""
        return self.are_sound and self.of(Kind.COUNT) is not None and self.of(Kind.COUNT) == self.of(Kind.FREE)

    def _own(self, kind: Kind) -> int:
        """The reference's count of the same prompt."""
        return (self.of(kind) or 0) - self._extra(kind)

    def _extra(self, kind: Kind) -> int:
        return (self._runs[kind].extra_tokens or 0) if kind in self._runs else 0
