"""A structural tag as clients send it: an object, or JSON text that holds one."""

from typing import Any, Literal

from pydantic import Field

from maskwright.guided.composites import MAX_TAGS, Tag, Tagged, Tags
from maskwright.runtime import GuidedOptions
from maskwright.server.errors import ApiError
from maskwright.server.protocols.tag_formats import TreeReader
from maskwright.server.reading import Items, StrictModel, read_json, validate


class _Structure(StrictModel):
    begin: str
    schema_: Any = Field(alias="schema")
    end: str


class _StructuralTag(StrictModel):
    type: Literal["structural_tag"] = "structural_tag"
    structures: Items[_Structure] = Field(max_length=MAX_TAGS)
    triggers: Items[str] = Field(max_length=MAX_TAGS)


def read_structural_tag(value: Any, param: str, options: GuidedOptions) -> Tags:
    """Raises `ApiError` for the wrong shape, and `ConstraintError` for the wrong content."""
    try:
        data = read_json(value) if isinstance(value, str) else value
    except ApiError:
        data = None
    if not isinstance(data, dict):
        raise ApiError(f"{param} must be an object, or JSON text that holds one", param)
    if data.get("format") is not None:
        if data.get("structures") or data.get("triggers"):
            raise ApiError(f"{param} takes either format, or structures and triggers", f"{param}.format")
        return TreeReader(param, options).read(data["format"])
    try:
        body = validate(data, _StructuralTag)
    except ApiError as error:
        raise ApiError(f"{param}.{error}", f"{param}.{error.param}") from None
    tags = []
    for index, structure in enumerate(body.structures):
        with Tagged.placing(index):
            tags.append(Tag(structure.begin, options.json_schema(structure.schema_), structure.end))
    return Tagged(tags, body.triggers)
