"""A value as JSON and as text, whichever format it came from."""

from typing import Any

from pydantic_core import to_json, to_jsonable_python


def as_json(value: Any) -> str:
    return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=str).decode()


def as_text(value: Any) -> str:
    """Null is empty, a date is in ISO 8601, and a list or an object is JSON."""
    plain = to_jsonable_python(value, bytes_mode="base64", fallback=str)
    text = plain if isinstance(plain, str) else as_json(plain)
    return "" if text == "null" and not isinstance(value, str) else text
