"""Validates JSON text with jsonschema, under the schema's draft and with exact decimal numbers."""

import json
import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import Any

import attrs
import jsonschema
import referencing
from jsonschema import Draft4Validator, Draft6Validator, Draft7Validator, Draft201909Validator, Draft202012Validator

from maskwright.guided.errors import InvalidText
from maskwright.guided.quotes import QUOTE_FROM, QUOTE_UNIT
from maskwright.guided.validation.deadline import time_left
from maskwright.guided.validation.keywords import KEYWORDS, quote_from, quote_unit

_MOST_ERRORS = 16
_OLDER_DRAFTS = {
    "draft-04": Draft4Validator,
    "draft-06": Draft6Validator,
    "draft-07": Draft7Validator,
    "2019-09": Draft201909Validator,
}


def check_json(schema: Any, text: str) -> None:
    for error in _errors(schema, text, most=1):
        raise InvalidText(f"{error.json_path}: {error.message[:200]}")


def keywords_against(schema: Any, text: str, path: Sequence[str | int]) -> list[str]:
    """The keywords that the value at `path` fails, in any branch of a union."""
    errors = _errors(schema, text, most=_MOST_ERRORS)
    for error in errors:  # it grows
        errors += error.context
    return [str(error.validator) for error in errors if not error.context and list(error.absolute_path) == list(path)]


def _errors(schema: Any, text: str, most: int) -> list[Any]:
    try:
        value = json.loads(text, object_pairs_hook=_object, parse_float=_number, parse_constant=_number)
    except json.JSONDecodeError as error:
        raise InvalidText(f"the text is not JSON: {error}") from None
    # Decimals on both sides: 0.1 in the schema must equal 0.1 in the text, and 0.07 be a multiple of 0.01.
    schema = json.loads(json.dumps(schema), parse_float=Decimal)
    *first_tries, last_try = _readings(schema)
    for judge in first_tries:
        try:
            return _validate(judge, schema, value, most)
        except (referencing.exceptions.Unresolvable, AttributeError, TypeError):
            continue
    return _validate(last_try, schema, value, most)


def _readings(schema: Any) -> list[Any]:
    """Returns the validator classes to try. Without `$schema`, ids may follow an older draft: `"id": "#name"`."""
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    for name, draft in _OLDER_DRAFTS.items():
        if isinstance(uri, str) and name in uri:
            return [_judge(draft, draft)]
    return [_judge(Draft202012Validator, ids) for ids in (Draft202012Validator, Draft7Validator, Draft4Validator)]


def _validate(judge: Any, schema: Any, value: Any, most: int) -> list[Any]:
    # An empty registry, unlike the default one, never fetches a remote reference.
    return list(islice(judge(schema, registry=referencing.Registry()).iter_errors(value), most))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise InvalidText("an object repeats a key")
    return members


def _number(text: str) -> Decimal:
    if not math.isfinite(float(text)):
        raise InvalidText(f"the number {text[:40]} is not finite")
    return Decimal(text)


@cache
def _judge(draft: Any, ids: Any) -> Any:
    """Builds a validator class for `draft` with our keywords. It resolves ids and anchors as the draft `ids` does."""
    keywords = dict(draft.VALIDATORS)
    if draft is Draft202012Validator:
        keywords |= {name: Draft7Validator.VALIDATORS[name] for name in ("dependencies", "additionalItems")}
    keywords |= {name: keyword for name, keyword in KEYWORDS.items() if name in keywords}
    keywords |= {QUOTE_FROM: quote_from, QUOTE_UNIT: quote_unit}
    types = draft.TYPE_CHECKER
    if types.is_type(1.0, "integer"):
        types = types.redefine("integer", _is_integer)
    judge: Any = jsonschema.validators.create(
        ids.META_SCHEMA,
        keywords,
        type_checker=types,
        id_of=ids.ID_OF,
        applicable_validators=draft._APPLICABLE_VALIDATORS,  # before 2019-09, `$ref` hides its siblings
    )
    judge.evolve = _evolve
    return judge


def _evolve(validator: Any, **changes: Any) -> Any:
    """Checks the deadline at each subschema. jsonschema's own `evolve` would drop our keywords at a `$schema`."""
    time_left()
    return attrs.evolve(validator, **changes)


def _is_integer(_: Any, value: Any) -> bool:
    return type(value) is int or (isinstance(value, Decimal) and value == value.to_integral_value())
