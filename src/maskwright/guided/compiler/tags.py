"""The start rule of a structural tag."""

from collections.abc import Sequence

from maskwright.guided.compiler.expressions import (
    Expr,
    alt,
    cat,
    lexeme,
    repeat,
    text_through,
    without,
)
from maskwright.guided.tag_tree import AnyText, Either, Format, Part, Repeated, Series, Triggered


def tags_rule(format: Format, parts: Sequence[Expr]) -> Expr:
    """`parts` holds a rule reference for each `Part`."""
    match format:
        case str():
            return format
        case Part(number):
            return parts[number]
        case AnyText(excludes):
            return lexeme(without(excludes))
        case Series(elements):
            return cat(*(tags_rule(element, parts) for element in elements))
        case Either(elements):
            return alt(*(tags_rule(element, parts) for element in elements))
        case Repeated(content, least, most):
            return repeat(tags_rule(content, parts), least, most)
    return _triggered(format, parts)


def _triggered(format: Triggered, parts: Sequence[Expr]) -> Expr:
    rests = [(trigger, tags_rule(rest, parts)) for trigger, rest in format.rules]
    triggers = [trigger for trigger, _ in rests]
    barred = [*triggers, *format.excludes]
    tag = alt(*(cat(trigger, rest) for trigger, rest in rests))
    text_and_tag = alt(*(cat(lexeme(text_through(trigger, barred)), rest) for trigger, rest in rests))
    text = lexeme(without(barred))
    if format.stop_after_first:
        return tag if format.at_least_one else alt(text_and_tag, text)
    return cat(tag if format.at_least_one else "", repeat(text_and_tag), text)
