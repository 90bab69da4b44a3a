"""The tokens between which a reasoning model thinks."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from maskwright.guided import Vocabulary

_PAIRS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"))


class ThinkTags(NamedTuple):
    start: int
    end: int

    def left_by(self, prompt: Sequence[int], vocabulary: Vocabulary, mid_reply: bool) -> Literal["open", "closed", ""]:
        """How `prompt` leaves the reply's think block. Tags that a message only mentions do not count.

        So only blanks may follow the tag, unless the prompt may end in `mid_reply`: then anything within the turn.
        """
        for token in reversed(prompt):
            if token in self:
                return "open" if token == self.start else "closed"
            piece = vocabulary.tokens[token]
            if piece is None or not (mid_reply or piece.isspace()):
                break
        return ""


def find_think_tags(tokenizer: Any, size: int) -> ThinkTags | None:
    """A model that was trained to think has a token of its own for each tag, among its `size` logits."""
    added: dict[str, int] = tokenizer.get_added_vocab()
    pairs = (ThinkTags(added.get(start, size), added.get(end, size)) for start, end in _PAIRS)
    return next((tags for tags in pairs if max(tags) < size), None)
