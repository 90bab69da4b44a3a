"""Parses and validates a request body. A bad one is a 400 that names the field."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from maskwright.server.errors import ApiError

MAX_NESTING = 400
"""Deep enough for any real schema, and shallow enough that Python's own `json` and `repr` can recurse through it."""
MAX_VALUES = 1_000_000
"""In one body. A prompt that is sent as token ids takes one for each."""
MAX_FIELDS = 1000
"""In one of the API's objects. Pydantic would describe each unknown one, and hold the GIL meanwhile."""

_SURROGATE = re.compile("[\ud800-\udfff]")


def few_fields(data: Any) -> Any:
    if isinstance(data, dict) and len(data) > MAX_FIELDS:
        raise ValueError(f"Input should have at most {MAX_FIELDS:,} fields")
    return data


class StrictModel(BaseModel):
    """Part of a body. Types are strict, so that `"false"` or `true` never passes for another value."""

    model_config = ConfigDict(strict=True, extra="forbid")

    _few_fields = model_validator(mode="before")(few_fields)


class LenientModel(StrictModel):
    """Part of a body in which unknown fields are ignored."""

    model_config = ConfigDict(extra="ignore")


Path = tuple[str | int, ...]
"""Leads from the top of a body to a part of it."""

W = TypeVar("W", bound=StrictModel)
T = TypeVar("T")

Items = Annotated[list[T], Field(fail_fast=True)]
"""A list whose validation stops at the first error, since it may have a million."""
Entries = Annotated[dict[str, T], Field(fail_fast=True)]


def read_body(raw: bytes, kind: type[W]) -> W:
    return validate(read_json(raw), kind)


def read_json(raw: bytes | str) -> dict[str, Any]:
    """Parses JSON whatever the Content-Type is, since `curl -d` sends that of a form."""
    try:
        data = json.loads(raw)
    except RecursionError:
        raise ApiError(f"the body nests more than {MAX_NESTING} levels deep", code="invalid_json") from None
    except ValueError as error:
        raise ApiError(f"the body is not JSON: {error}", code="invalid_json") from None
    if not isinstance(data, dict):
        raise ApiError("the body must be a JSON object", code="invalid_json")
    _check_values(data)
    return data


def validate(data: dict[str, Any], kind: type[W], path: Iterable[str | int] = ()) -> W:
    """A field that is null counts as left out. `path` leads from the top of the body to `data`."""
    try:
        return kind.model_validate({name: value for name, value in data.items() if value is not None})
    except ValidationError as error:
        fault = error.errors(include_url=False, include_context=False, include_input=False)[0]
        place = place_of((*path, *fault["loc"]))
        reason = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise ApiError(f"{place or 'the body'}: {reason.removeprefix('Value error, ')}", place or None) from None


def _check_values(data: dict[str, Any]) -> None:
    """Refuses what Python's `json` accepts and we cannot: NaN, lone surrogates, too many values or levels."""
    path: list[str | int] = []
    unread: list[Iterator[tuple[str | int, Any]]] = [iter(data.items())]
    values = len(data)
    while unread:
        if values > MAX_VALUES:
            raise ApiError(f"the body holds more than {MAX_VALUES:,} values", code="body_too_large", status=413)
        if len(path) >= MAX_NESTING:
            raise ApiError(f"{path[0]} nests more than {MAX_NESTING} levels deep", str(path[0]), "invalid_json")
        for key, value in unread[-1]:
            if _has_surrogate(key) or _has_surrogate(value):
                place = place_of((*path, key))
                raise ApiError(f"{place} holds a lone surrogate, which is not text", place, "invalid_json")
            if isinstance(value, float) and not math.isfinite(value):
                place = place_of((*path, key))
                raise ApiError(f"{place} must be a finite number", place, "invalid_json")
            if isinstance(value, dict | list):
                values += len(value)
                path.append(key)
                unread.append(iter(value.items()) if isinstance(value, dict) else enumerate(value))
                break
        else:
            unread.pop()
            del path[-1:]


def _has_surrogate(value: object) -> bool:
    return isinstance(value, str) and not value.isascii() and _SURROGATE.search(value) is not None


def place_of(path: Iterable[str | int]) -> str:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return _SURROGATE.sub("\ufffd", place)
