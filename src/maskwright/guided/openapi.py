"""What OpenAPI's `nullable` and `discriminator` assert. The guide and the final check both read them here."""

import json
import re
from typing import Any, NamedTuple

_NOT_A_STRING = re.compile(r"-?(?:0|[1-9][0-9]{0,17})|true|false|True|False")


def declared_types(schema: dict[str, Any]) -> list[Any]:
    """The names in `type`, and null if it is `nullable`. As in OpenAPI 3.0.3, that does not widen an `enum`."""
    given = schema["type"]
    return [*(given if isinstance(given, list) else [given]), *(["null"] if schema.get("nullable") is True else [])]


class Discriminator(NamedTuple):
    """An object must have `key`, and its value selects a branch of the union."""

    key: str
    tags_of_target: dict[str, list[Any]]

    @classmethod
    def of(cls, schema: dict[str, Any]) -> "Discriminator | None":
        given = schema.get("discriminator")
        if not (isinstance(given, dict) and isinstance(given.get("propertyName"), str)):
            return None
        mapping, tags = given.get("mapping"), dict[str, list[Any]]()
        for tag, target in mapping.items() if isinstance(mapping, dict) else ():
            if isinstance(target, str):  # a key is a string even where the tag is an integer or a boolean
                others = [json.loads(str(tag).lower())] if _NOT_A_STRING.fullmatch(str(tag)) else []
                tags.setdefault(target, []).extend([str(tag), *others])
        return cls(given["propertyName"], tags)

    def tags(self, branch: Any) -> list[Any] | None:
        """The values that select `branch`, or None if the mapping does not name it."""
        reference = branch.get("$ref") if isinstance(branch, dict) else None
        if not isinstance(reference, str):
            return None
        return self.tags_of_target.get(reference) or self.tags_of_target.get(reference.rpartition("/")[2])
