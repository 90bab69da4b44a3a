"""Lowers each kind of constraint to the common grammar form defined in `expressions`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from maskwright.guided.calls.syntax import Pairs
from maskwright.guided.compiler.calls import calls_rule, text_arguments
from maskwright.guided.compiler.expressions import Expr, alt, lexeme, rule
from maskwright.guided.compiler.gbnf import is_gbnf, read_gbnf
from maskwright.guided.compiler.limits import MAX_CHOICE_CHARS, SCHEMA_WORK, Meter, check_size
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.compiler.schema import lower_schema
from maskwright.guided.compiler.suspects import AMBIGUITY, OVERLAPS, Suspect
from maskwright.guided.compiler.tags import tags_rule
from maskwright.guided.composites import Calls, Composite, each_part
from maskwright.guided.constraints import Choice, Constraint, Grammar, JsonSchema, Regex
from maskwright.guided.errors import Narrowing, TooDeep


def lower(
    constraint: Constraint, pairs: Pairs | None = None, first_rule: int = 0, meter: Meter | None = None
) -> tuple[list[Expr], list[Narrowing], Iterable[Suspect]]:
    """Returns the rules of `constraint`, the places where they reject some valid texts, and those that may be slow.

    With `pairs`, a schema is a tool's parameters in that syntax. To embed the rules in a larger grammar, pass
    `first_rule` and a shared `meter`.
    """
    with _bounded_depth():
        if isinstance(constraint, JsonSchema):
            return lower_schema(constraint, first_rule, meter, pairs)
        if isinstance(constraint, Regex):
            rules = [lexeme(read_regex(constraint.pattern))]
            return rules, [], [Suspect(rules, "the regex", OVERLAPS)]
        if isinstance(constraint, Choice):
            check_size("choice", " ".join(constraint.options), MAX_CHOICE_CHARS)
            return [lexeme(alt(*constraint.options))], [], []
        if isinstance(constraint, Grammar):
            rules, narrowings = _lower_grammar(constraint.text.removeprefix("\ufeff"), first_rule, meter)
            return rules, narrowings, [Suspect(rules, "the grammar", AMBIGUITY)]
    raise TypeError(f"expected a JsonSchema, Regex, Choice or Grammar, not {type(constraint).__name__}")


def lower_composite(composite: Composite, parts: Sequence[Constraint]) -> list[Expr]:
    """Returns the rules of `composite`, using `parts` as its sub-constraints. A `$ref` resolves within its part."""
    rules: list[Expr] = [""]
    starts, meter = [], Meter(SCHEMA_WORK)

    def add(index: int) -> None:
        starts.append(rule(len(rules)))
        lowered = lower(parts[index], composite.pairs_of(index), len(rules), meter)[0]
        if isinstance(composite, Calls) and index < len(composite.tools) and not isinstance(parts[index], JsonSchema):
            with _bounded_depth():
                starts[-1], lowered = text_arguments(composite.syntax.pairs, starts[-1], lowered)
        rules.extend(lowered)

    each_part(composite, add)
    rules[0] = calls_rule(composite, starts) if isinstance(composite, Calls) else tags_rule(composite.format, starts)
    return rules


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise TooDeep from None


def _lower_grammar(text: str, first_rule: int, meter: Meter | None) -> tuple[list[Expr], list[Narrowing]]:
    if is_gbnf(text):
        return read_gbnf(text, first_rule), []
    from maskwright.guided.compiler.lark import read_lark  # importing lark takes a tenth of a second

    return read_lark(text, first_rule, meter)
