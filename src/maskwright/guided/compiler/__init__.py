"""Lowers each kind of constraint to the common grammar form defined in `expressions`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from maskwright.guided.calls.syntax import Pairs
from maskwright.guided.compiler.composites import start_rule
from maskwright.guided.compiler.expressions import Expr, alt, lexeme, rule
from maskwright.guided.compiler.gbnf import is_gbnf, read_gbnf
from maskwright.guided.compiler.limits import MAX_CHOICE_CHARS, SCHEMA_WORK, Meter, check_size
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.compiler.schema import lower_schema
from maskwright.guided.composites import Composite
from maskwright.guided.constraints import Choice, Constraint, Grammar, JsonSchema, Regex
from maskwright.guided.errors import Narrowing, TooDeep


def lower(
    constraint: Constraint, pairs: Pairs | None = None, first_rule: int = 0, meter: Meter | None = None
) -> tuple[list[Expr], list[Narrowing]]:
    """Returns the rules of `constraint`, and the places where they reject some valid texts.

    With `pairs`, a schema is a tool's parameters in that syntax. To embed the rules in a larger grammar, pass
    `first_rule` and a shared `meter`.
    """
    with _bounded_depth():
        if isinstance(constraint, JsonSchema):
            return lower_schema(constraint, first_rule, meter, pairs)
        if isinstance(constraint, Regex):
            return [lexeme(read_regex(constraint.pattern))], []
        if isinstance(constraint, Choice):
            check_size("choice", " ".join(constraint.options), MAX_CHOICE_CHARS)
            return [lexeme(alt(*constraint.options))], []
        if isinstance(constraint, Grammar):
            return _lower_grammar(constraint.text.removeprefix("\ufeff")), []
    raise TypeError(f"expected a JsonSchema, Regex, Choice or Grammar, not {type(constraint).__name__}")


def lower_composite(composite: Composite, parts: Sequence[Constraint]) -> list[Expr]:
    """Returns the rules of `composite`, using `parts` as its sub-constraints. A `$ref` resolves within its part."""
    rules: list[Expr] = [""]
    starts, meter = [], Meter(SCHEMA_WORK)
    for index, part in enumerate(parts):
        starts.append(rule(len(rules)))
        with composite.placing(index):
            rules += lower(part, composite.pairs_of(index), len(rules), meter)[0]
    rules[0] = start_rule(composite, starts)
    return rules


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise TooDeep from None


def _lower_grammar(text: str) -> list[Expr]:
    if is_gbnf(text):
        return read_gbnf(text)
    from maskwright.guided.compiler.lark import read_lark  # importing lark takes a tenth of a second

    return read_lark(text)
