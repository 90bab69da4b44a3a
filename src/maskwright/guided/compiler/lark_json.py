"""llguidance's `%json`, which puts a schema in a rule of a Lark grammar."""

import json
import re
from collections.abc import Sequence
from typing import Any

from maskwright.guided.compiler import cfg
from maskwright.guided.compiler.expressions import Expr, rule
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.schema import lower_schema
from maskwright.guided.constraints import JsonSchema
from maskwright.guided.errors import ConstraintError, Narrowing

_JSON_OR_QUOTED = re.compile(r'//.*|#.*|"(?:[^"\\\n]|\\.)*+"|/(?:[^/\\]|\\[\s\S])++/|(%json)\s*')


def take_schemas(text: str) -> tuple[str, list[tuple[str, Any]]]:
    """Puts a number in place of the schema after each `%json`. Returns the schemas too, each with its place."""
    kept, schemas, at = [], list[tuple[str, Any]](), 0
    while found := _JSON_OR_QUOTED.search(text, at):
        end = found.end()
        if found[1]:
            place = cfg.place(text, found.start())
            try:
                schema, end = json.JSONDecoder().raw_decode(text, end)
            except ValueError as error:
                raise ConstraintError(f"Lark: %json must be followed by JSON: {error}", place) from None
            number = str(len(schemas))
            # Blanks and line continuations keep the places of later errors.
            blanks = re.sub(r"[^\n]", " ", text[found.end(1) : end]).replace(" ", "", len(number)).replace("\n", "\\\n")
            kept.append(text[at : found.end(1)] + number + blanks)
            schemas.append((place, schema))
        else:
            kept.append(text[at:end])
        at = end
    return "".join(kept) + text[at:], schemas


def lower_schemas(
    schemas: Sequence[tuple[str, Any]], first_rule: int, meter: Meter
) -> tuple[list[Expr], list[Expr], list[Narrowing]]:
    """Returns a reference to each schema's start, the rules of all, and their narrowings."""
    starts, rules, narrowings = [], list[Expr](), []
    for place, schema in schemas:
        starts.append(rule(first_rule + len(rules)))
        try:
            more, narrowed, _ = lower_schema(JsonSchema(schema, "bounded"), first_rule + len(rules), meter)
        except ConstraintError as error:
            raise ConstraintError(f"Lark: %json: {error}", place) from None
        rules += more
        narrowings += narrowed
    return starts, rules, narrowings
