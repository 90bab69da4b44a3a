"""Joins the rules of several schemas with literal and free text."""

from collections.abc import Sequence

from maskwright.guided.compiler.expressions import (
    ANY_CHAR,
    ANY_TEXT,
    NOTHING,
    Expr,
    all_of,
    alt,
    cat,
    lexeme,
    negate,
    repeat,
)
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
    tags = (cat(_text_through(trigger, triggers), after(trigger)) for trigger in dict.fromkeys(triggers))
    return cat(repeat(alt(*tags)), _text_without(triggers))


def _calls(calls: Calls, parts: Sequence[Expr]) -> Expr:
    syntax = calls.syntax
    call = alt(*(cat(name + syntax.middle, arguments) for name, arguments in zip(calls.tools, parts, strict=False)))
    more = repeat(cat(syntax.between, call), 0, calls.most - 1) if syntax.between and calls.most > 1 else ""
    rest = cat(call, more, syntax.closing)
    if calls.after_text:
        marker = syntax.marker
        opened = cat(_text_through(marker, [marker]), syntax.opening.removeprefix(marker))
        return alt(cat(opened, rest), _text_without([marker]))
    if calls.must_call:
        instead = NOTHING
    elif calls.answer is not None:
        instead = parts[-1]
    else:
        instead = _text_unlike(cat(syntax.opening, ANY_TEXT))
    return alt(cat(syntax.opening, rest), instead)


def _text_without(triggers: Sequence[str]) -> Expr:
    return _text_unlike(cat(ANY_TEXT, alt(*triggers), ANY_TEXT))


def _text_unlike(barred: Expr) -> Expr:
    """Any text outside `barred`. `ANY_CHAR` limits the complement to characters that the vocabulary can encode."""
    return lexeme(all_of(repeat(ANY_CHAR), negate(barred)))


def _text_through(trigger: str, triggers: Sequence[str]) -> Expr:
    """Free text that ends with `trigger`, and has no earlier occurrence of any of `triggers`."""
    return lexeme(all_of(cat(ANY_TEXT, trigger), negate(cat(ANY_TEXT, alt(*triggers), ANY_CHAR, ANY_TEXT))))
