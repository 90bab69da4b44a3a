"""The start rule of a reply that may be tool calls."""

from collections.abc import Sequence

from maskwright.guided.calls.syntax import NAME, SLOT, SLOT_PATTERNS, Pairs
from maskwright.guided.compiler.embedding import in_json_string, in_raw_string
from maskwright.guided.compiler.expressions import (
    ANY_TEXT,
    NOTHING,
    Expr,
    all_of,
    alt,
    cat,
    lexeme,
    negate,
    repeat,
    text_through,
    without,
)
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.composites import TEXT_KEY, Calls


def text_arguments(pairs: Pairs | None, start: Expr, rules: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """The arguments of a tool that takes one string, which must match `rules` from `start`. Returns the rules too."""
    if pairs is None:
        return cat(f'{{"{TEXT_KEY}": "', start, '"}'), in_json_string(rules)
    before = pairs.opening + TEXT_KEY + pairs.infixes["string"]
    if len(pairs.quote) == 1:
        return cat(f'{before}"', start, f'"{pairs.end}{pairs.closing}'), in_json_string(rules)
    return cat(before + pairs.quote, start, pairs.terminator + pairs.closing), in_raw_string(rules, pairs.terminator)


def calls_rule(calls: Calls, parts: Sequence[Expr]) -> Expr:
    """`parts` holds an expression for each of `calls.parts`."""
    syntax, marker = calls.syntax, calls.syntax.marker

    def call(head: str) -> Expr:
        return alt(*(cat(_head(head, name), arguments) for name, arguments in zip(calls.tools, parts, strict=False)))

    has_more = syntax.next_head is not None and calls.most > 1
    more = repeat(call(syntax.next_head or ""), 0, calls.most - 1) if has_more else ""
    rest = cat(more, lexeme(alt(*syntax.closings)) if has_more else syntax.closings[0])
    heads = syntax.heads
    if calls.must_call:
        heads, content = heads[:1], NOTHING
    elif calls.answer is not None:
        content = parts[-1]
    else:
        if not syntax.header:  # the content itself reaches a head that starts with the marker
            heads = tuple(head for head in heads if head != syntax.head_after_content)
        starts = (cat(SLOT.split(head)[0], ANY_TEXT) for head in heads if not syntax.header)
        unlike_call = negate(alt(*starts))
        content = lexeme(all_of(without([marker] if marker else []), unlike_call))
        if marker:
            head, footer = syntax.head_after_content, syntax.footer
            ends = (
                cat(call(head.removeprefix(marker)), rest) if head else NOTHING,
                footer.removeprefix(marker) if footer else NOTHING,
            )
            content = alt(content, cat(lexeme(all_of(text_through(marker, [marker]), unlike_call)), alt(*ends)))
    return alt(cat(alt(*map(call, heads)), rest), cat(syntax.header, content))


def _head(head: str, name: str) -> Expr:
    parts = SLOT.split(head)
    slots: dict[str, Expr] = {slot: read_regex(pattern) for slot, pattern in SLOT_PATTERNS.items() if slot in parts}
    return lexeme(cat(*(name if part == NAME else slots.get(part, part) for part in parts)))
