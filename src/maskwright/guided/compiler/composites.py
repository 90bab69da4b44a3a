"""Joins the rules of several schemas with literal and free text."""

from collections.abc import Sequence

from maskwright.guided.calls.syntax import NAME, SLOT, SLOT_PATTERNS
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
from maskwright.guided.composites import Calls, Composite, Tagged


def start_rule(composite: Composite, parts: Sequence[Expr]) -> Expr:
    """`parts` holds one rule reference for each of `composite.parts`, in order."""
    return _tagged(composite, parts) if isinstance(composite, Tagged) else _calls(composite, parts)


def _tagged(tagged: Tagged, contents: Sequence[Expr]) -> Expr:
    def after(trigger: str) -> Expr:
        pairs = ((tag, content) for tag, content in zip(tagged.tags, contents, strict=True))
        own = ((tag, content) for tag, content in pairs if tag.begin.startswith(trigger))
        return alt(*(cat(tag.begin.removeprefix(trigger), content, tag.end) for tag, content in own))

    triggers = tagged.triggers
    tags = (cat(lexeme(text_through(trigger, triggers)), after(trigger)) for trigger in dict.fromkeys(triggers))
    return cat(repeat(alt(*tags)), lexeme(without(triggers)))


def _calls(calls: Calls, parts: Sequence[Expr]) -> Expr:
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
