"""The kinds of constraint. They are plain descriptions: a backend compiles them."""

import copy
import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from maskwright.guided.errors import ConstraintError

Whitespace = Literal["auto", "spaced", "compact", "bounded", "any"]
KeyOrder = Literal["auto", "declared", "any"]


class BaseConstraint:
    def _identity(self) -> list[Any]:
        raise NotImplementedError

    @cached_property
    def key(self) -> str:
        """The cache key: a SHA-256 of the constraint and its options. The order of properties affects it."""
        try:
            text = json.dumps([type(self).__name__, *self._identity()])
        except (TypeError, ValueError, RecursionError) as error:
            raise ConstraintError(f"the schema is not plain JSON: {error}") from None
        return hashlib.sha256(text.encode()).hexdigest()

    def parse(self, text: str) -> Any:
        """Converts a text that satisfies the constraint to a Python value."""
        return text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._identity()))})"


class JsonSchema(BaseConstraint):
    """JSON text that is valid under `schema`: a dict, a bool, JSON text, or any type that Pydantic can adapt.

    `whitespace` is `"spaced"` (`", "` and `": "`), `"compact"` (none), `"bounded"` (the model picks nothing, a space,
    or a line break and an indent) or `"any"` (all that JSON allows); `"auto"` allows what `"spaced"` does.
    `key_order` is `"declared"`, `"any"` or `"auto"` (any, but no key before a required one that is declared before it).
    With `extra_keys=False`, an object that declares `properties` and does not constrain other keys is limited to the
    declared ones. `whitespace_pattern`, in place of `whitespace`, is a regex for the whitespace between JSON tokens.

    A backend's defaults are `"spaced"`, `"declared"` and False; `LLM` uses `"auto"` for the first two. A backend that
    does not support a default or `"auto"` uses its closest behaviour. It refuses any other option that it lacks.
    """

    def __init__(
        self,
        schema: Any,
        whitespace: Whitespace | None = None,
        key_order: KeyOrder | None = None,
        extra_keys: bool | None = None,
        whitespace_pattern: str | None = None,
    ) -> None:
        if whitespace_pattern is not None and (whitespace is not None or not isinstance(whitespace_pattern, str)):
            raise ConstraintError("whitespace_pattern is a regex that takes the place of whitespace")
        if whitespace_pattern == "":
            whitespace, whitespace_pattern = "compact", None
        given = {"whitespace": whitespace, "key_order": key_order, "extra_keys": extra_keys}
        self.asked = frozenset(name for name, value in given.items() if value not in (None, "auto"))
        whitespace = "spaced" if whitespace is None or whitespace == "auto" else whitespace
        key_order = "declared" if key_order is None else key_order
        extra_keys = False if extra_keys is None else extra_keys
        _check_option("whitespace", whitespace, _WHITESPACE)
        _check_option("key_order", key_order, _KEY_ORDERS)
        _check_option("extra_keys", extra_keys, (False, True))
        self.model: Any = schema if _is_model(schema) else None
        """The Pydantic model or `TypeAdapter` that the schema came from."""
        if self.model is not None:
            schema = self.model.model_json_schema()
        elif is_type(schema):
            self.model, schema = _adapt(schema)
        elif isinstance(schema, str | bytes):
            schema = _read_json(schema)
        if not isinstance(schema, dict | bool):
            raise ConstraintError(f"a schema is an object or a boolean, not {type(schema).__name__}")
        self.schema: dict[str, Any] | bool = schema
        self.whitespace = whitespace
        self.whitespace_pattern = whitespace_pattern
        self.key_order = key_order
        self.extra_keys = extra_keys

    def with_defaults(self, **defaults: Any) -> "JsonSchema":
        """Returns a copy with these defaults for the options not set explicitly. `asked` is unchanged."""
        changed = copy.copy(self)
        vars(changed).pop("key", None)
        vars(changed).update({name: value for name, value in defaults.items() if name not in self.asked})
        return changed

    def _identity(self) -> list[Any]:
        return [
            self.schema,
            self.whitespace,
            self.key_order,
            self.extra_keys,
            self.whitespace_pattern,
            sorted(self.asked),
        ]

    def __repr__(self) -> str:
        shown = self._identity()[: -2 if self.whitespace_pattern is None else -1]
        return f"JsonSchema({', '.join(map(repr, shown))})"

    def parse(self, text: str) -> Any:
        """An instance of the type if the schema came from one, else plain JSON data."""
        if self.model is None:
            return json.loads(text)
        return self.model.model_validate_json(text) if _is_model(self.model) else self.model.validate_json(text)


class Regex(BaseConstraint):
    """Text that fully matches `pattern`, in the syntax of Python's `re` with ASCII classes."""

    def __init__(self, pattern: str) -> None:
        if not isinstance(pattern, str):
            raise ConstraintError(f"a regex is a string, not {type(pattern).__name__}")
        self.pattern = pattern

    def _identity(self) -> list[Any]:
        return [self.pattern]


class Choice(BaseConstraint):
    """Exactly one of `options`, which are literal texts."""

    def __init__(self, options: Iterable[str]) -> None:
        if isinstance(options, str | bytes) or not isinstance(options, Iterable):
            raise ConstraintError(f"a choice takes a list of strings, not {type(options).__name__}")
        self.options = tuple(options)
        if not self.options:
            raise ConstraintError("a choice needs at least one option")
        for index, option in enumerate(self.options):
            if not isinstance(option, str):
                raise ConstraintError(f"an option is a string, not {type(option).__name__}", f"/{index}")

    def _identity(self) -> list[Any]:
        return [self.options]


class Grammar(BaseConstraint):
    """Text of a context-free grammar in GBNF (start rule `root`) or Lark (start rule `start`)."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ConstraintError(f"a grammar is a string, not {type(text).__name__}")
        if not text.strip():
            raise ConstraintError("the grammar is empty")
        self.text = text

    def _identity(self) -> list[Any]:
        return [self.text]


Constraint = JsonSchema | Regex | Choice | Grammar

_WHITESPACE = get_args(Whitespace)
_KEY_ORDERS = get_args(KeyOrder)


def is_type(value: object) -> bool:
    """Whether `value` is a class, or a form such as `list[int]`, `Literal["a"]`, a `NewType` or a type alias."""
    is_alias = type(value).__module__ in ("typing", "typing_extensions")
    return isinstance(value, type) or get_origin(value) is not None or is_alias


def _is_model(value: object) -> bool:
    return hasattr(value, "model_json_schema") and get_origin(value) is None  # `Annotated` forwards attributes


def _adapt(kind: Any) -> tuple[Any, dict[str, Any]]:
    from pydantic import PydanticUserError, TypeAdapter  # the guide alone does not need it

    try:
        adapter = TypeAdapter(kind)
        return adapter, adapter.json_schema()
    except PydanticUserError as error:
        raise ConstraintError(f"Pydantic cannot make a schema of {kind!r}: {error.message.splitlines()[0]}") from None


def _check_option(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise ConstraintError(f"{name} is one of {', '.join(map(repr, allowed))}, not {value!r}")


def _read_json(text: str | bytes) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except json.JSONDecodeError as error:
        raise ConstraintError(f"the schema is not JSON: {error.msg}", f"{error.lineno}:{error.colno}") from None
    except (ValueError, RecursionError) as error:
        raise ConstraintError(f"the schema is not JSON: {error}") from None
