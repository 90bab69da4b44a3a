"""Finds the JSON documents of a reply, and places the engine's decisions in them."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from maskwright.engine.request import Decision
from maskwright.guided import JsonSchema
from maskwright.guided.calls.reader import Piece
from maskwright.guided.composites import AnyConstraint, Calls
from maskwright.runtime.fields import Document


def documents_in(
    text: str, constraint: AnyConstraint | None, tool: str | None, decisions: Sequence[Decision]
) -> Iterator[Document]:
    """The arguments of each call, or else the content if it is JSON. With `tool`, the whole text is its arguments."""
    if isinstance(constraint, JsonSchema):
        yield Document(text.encode(), 0, constraint.schema, decisions, tool)
    if not isinstance(constraint, Calls):
        return
    offsets = [0, *accumulate(len(char.encode()) for char in text)]
    for call, group in groupby(constraint.reader().read(text, final=True), lambda piece: piece.call):
        pieces = [piece._replace(start=offsets[piece.start]) for piece in group]
        name, written = pieces[0].name, "".join(piece.text for piece in pieces).encode()
        schema = constraint.answer if name is None else constraint.tools[name]
        if isinstance(schema, JsonSchema) and call is not None and (pairs := constraint.syntax.pairs):
            yield Document(written, 0, schema.schema, list(_moved(decisions, pieces, pairs.terminator)), name)
        elif isinstance(schema, JsonSchema):
            yield Document(written, pieces[0].start, schema.schema, decisions, name)


def _moved(decisions: Sequence[Decision], pieces: Sequence[Piece], terminator: str) -> Iterator[Decision]:
    """Moves decisions from a call's own syntax to the JSON that was made of it. Escapes make that approximate."""
    starts = [piece.start for piece in pieces]
    ends = list(accumulate(len(piece.text.encode()) for piece in pieces))
    markup = terminator.strip().encode()[:1]

    def place(offset: int) -> tuple[int, bool]:
        """The offset in the JSON, and whether it is in markup, which has no counterpart there."""
        index = max(0, bisect_right(starts, offset) - 1)
        moved = ends[index] - len(pieces[index].text.encode()) + max(0, offset - starts[index])
        return min(moved, ends[index]), moved > ends[index]

    for decision in decisions:
        if decision.end > starts[0] and decision.start < starts[-1]:
            (start, in_markup), (end, _) = place(decision.start), place(decision.end)
            wanted = (decision.wanted or b"").strip()
            is_about_value = wanted and not in_markup and not wanted.startswith(markup)
            yield decision._replace(start=start, end=end, wanted=decision.wanted if is_about_value else None)
