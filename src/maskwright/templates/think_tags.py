"""The tokens that open and close a model's reasoning block."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from maskwright.guided import Vocabulary

_PAIRS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"))
THINK_TAGS = [tag for pair in _PAIRS for tag in pair]


class ThinkTags(NamedTuple):
    start: int
    end: int

    def left_by(self, prompt: Sequence[int], vocabulary: Vocabulary, mid_reply: bool) -> Literal["open", "closed", ""]:
        """Returns whether `prompt` ends with an open or a closed think block, or "" for neither.

        Tags inside a message must not count, so only whitespace may follow the tag. With `mid_reply`, any text of the
        same turn may.
        """
        for token in reversed(prompt):
            if token in self:
                return "open" if token == self.start else "closed"
            piece = vocabulary.tokens[token]
            if piece is None or not (mid_reply or piece.isspace()):
                break
        return ""


def find_think_tags(tokenizer: Any, size: int) -> ThinkTags | None:
    """Returns the first known pair of tags that are both added tokens with ids below `size`, or None."""
    added: dict[str, int] = tokenizer.get_added_vocab()
    pairs = (ThinkTags(added.get(start, size), added.get(end, size)) for start, end in _PAIRS)
    return next((tags for tags in pairs if max(tags) < size), None)
