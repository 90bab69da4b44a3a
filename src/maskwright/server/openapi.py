"""The OpenAPI document. Routes read their bodies themselves, so FastAPI has to be told their types."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class Error(BaseModel):
    error: ErrorDetail


def describe(app: FastAPI, bodies: Mapping[str, tuple[type[BaseModel], ...]]) -> dict[str, Any]:
    """`bodies` are the types that each POST route takes."""
    kinds: set[type[BaseModel]] = {Error, *(kind for kinds in bodies.values() for kind in kinds)}
    references, schemas = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template="#/components/schemas/{model}"
    )

    def as_json(*kinds: type[BaseModel]) -> dict[str, Any]:
        return {
            "content": {"application/json": {"schema": {"anyOf": [references[kind, "validation"] for kind in kinds]}}}
        }

    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    document["components"] = {"schemas": schemas["$defs"]}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "A refusal or a failure.", **as_json(Error)}
            if method == "post":
                operation["requestBody"] = {"required": True, **as_json(*bodies[path])}
    return document
