"""Compiles JSON Schema to the grammar form, in stages.

`reader` turns each subschema into a boolean formula. `algebra` reduces any combination of them to a normal form, a
union of `cases`. `lowering` turns the cases into grammar rules.
"""

from collections.abc import Iterable

from maskwright.guided.calls.syntax import Pairs
from maskwright.guided.compiler.expressions import Expr
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.schema.arguments import PairsLowering
from maskwright.guided.compiler.schema.contradictions import explain_contradiction
from maskwright.guided.compiler.schema.lowering import Lowering
from maskwright.guided.compiler.suspects import Suspect
from maskwright.guided.constraints import JsonSchema
from maskwright.guided.errors import Narrowing

__all__ = ["explain_contradiction", "lower_schema"]


def lower_schema(
    constraint: JsonSchema, first_rule: int = 0, meter: Meter | None = None, pairs: Pairs | None = None
) -> tuple[list[Expr], list[Narrowing], Iterable[Suspect]]:
    lowering = PairsLowering(constraint, pairs, first_rule, meter) if pairs else Lowering(constraint, first_rule, meter)
    rules = lowering.run()
    return rules, lowering.narrowings(), lowering.suspects(rules)
