"""The keywords that assert something, by kind and by draft. All others are annotations."""

from collections.abc import Callable

from maskwright.guided.compiler.schema.cases import Arrays, Case, Literals, Numbers, Objects, Strings
from maskwright.guided.compiler.schema.nodes import AllOf, AnyOf, Node, OneOf, Part
from maskwright.guided.compiler.schema.references import LENIENT
from maskwright.guided.quotes import QUOTE_FROM, QUOTE_UNIT

OWN_KEYWORDS: dict[type, frozenset[str]] = {
    Literals: frozenset(),
    Numbers: frozenset(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]),
    Strings: frozenset(["minLength", "maxLength", "pattern", "format", QUOTE_FROM, QUOTE_UNIT]),
    Arrays: frozenset(["items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"]),
    Objects: frozenset(["properties", "required", "additionalProperties", "patternProperties", "propertyNames"]).union(
        ["minProperties", "maxProperties"]
    ),
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
LISTS: dict[str, Callable[[tuple[Node, ...]], Part]] = {"allOf": AllOf, "anyOf": AnyOf, "oneOf": OneOf}
UNEVALUATED = frozenset(["unevaluatedProperties", "unevaluatedItems"])
COMBINING = frozenset([*REFERENCES, *DEPENDENCIES, *LISTS, "not", "if", "enum", "const"])
KEYWORDS = frozenset(["type"]).union(COMBINING, UNEVALUATED, *OWN_KEYWORDS.values())

_SINCE_2019 = frozenset(["dependentRequired", "dependentSchemas", "$recursiveRef", *UNEVALUATED])
_SINCE_2020 = frozenset(["prefixItems", "$dynamicRef"])
NOT_IN_DRAFT = {
    4: _SINCE_2020 | _SINCE_2019 | {"if", "const", "contains", "propertyNames"},
    6: _SINCE_2020 | _SINCE_2019 | {"if"},
    7: _SINCE_2020 | _SINCE_2019,
    2019: _SINCE_2020 | {"dependencies"},
    2020: frozenset(["dependencies", "$recursiveRef"]),
    LENIENT: frozenset(),
}

TYPES: dict[str, Case] = {
    "null": Literals(("null",)),
    "boolean": Literals(("true", "false")),
    "integer": Numbers(step=1, whole=True),
    "number": Numbers(),
    "string": Strings(),
    "array": Arrays(),
    "object": Objects(),
}
