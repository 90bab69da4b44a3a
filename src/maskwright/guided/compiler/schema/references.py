"""Drafts, base URIs and `$ref`. Nothing is ever fetched."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from maskwright.guided.compiler.limits import Meter
from maskwright.guided.errors import ConstraintError
from maskwright.guided.pointers import pointer, steps_of

if TYPE_CHECKING:
    from referencing._core import Resolver

LENIENT = 9999
"""The draft used without a known `$schema`: 2020-12, plus the keyword forms of older drafts."""

_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}


def find_draft(schema: Any) -> int:
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    if not isinstance(uri, str) or "json-schema.org" not in uri:
        return LENIENT
    if "draft-03" in uri:
        raise ConstraintError("draft 3 is not supported; drafts 4 to 2020-12 are", "/$schema")
    return next((draft for name, draft in _DRAFTS.items() if name in uri), LENIENT)


class Scope:
    """A subschema's enclosing schema resource, and the dynamic anchors of the resources entered on the way."""

    def __init__(self, document: "Document", resource: Any, anchors: dict[str, Any]) -> None:
        self.document = document
        self.resource = resource
        self.anchors = anchors  # name to (subschema, its resource)
        self.nodes: dict[int, Any] = {}  # by id of the subschema


class Document:
    """Resolves references within one schema document.

    JSON Pointers are resolved directly. Only URIs and anchors use `referencing`, which must first crawl the whole
    schema.
    """

    def __init__(self, root: Any, meter: Meter) -> None:
        self.root = root
        self.meter = meter
        self.draft = find_draft(root)
        self._id_keyword = "id" if self.draft == 4 else "$id"
        self._scopes: dict[tuple[Any, ...], Scope] = {}
        self._resolvers: dict[int, Resolver[Any]] = {}
        self._resource_of: dict[int, Any] = {}
        self._dynamic: dict[int, dict[str, Any]] | None = None

    def root_scope(self) -> Scope:
        return self.enter(Scope(self, None, {}), self.root)

    def is_resource(self, schema: dict[str, Any]) -> bool:
        uri = schema.get(self._id_keyword)
        return isinstance(uri, str) and uri[:1] not in ("", "#") and not (self.draft <= 7 and "$ref" in schema)

    def enter(self, outer: Scope, resource: Any) -> Scope:
        if resource is outer.resource:
            return outer
        anchors = outer.anchors
        if outer.resource is not None and self.draft >= 2019:  # within one resource, dynamic references are static
            anchors = {**self._anchors(resource), **self._anchors(self.root), **anchors}
        key = (id(resource), *sorted((name, id(found[0])) for name, found in anchors.items()))
        return self._scopes.get(key) or self._scopes.setdefault(key, Scope(self, resource, anchors))

    def resolve(self, scope: Scope, keyword: str, reference: str) -> tuple[Any, Scope] | None:
        """Returns the target subschema and its scope, or None if the reference does not resolve."""
        uri, _, fragment = reference.partition("#")
        if fragment[:1] in ("", "/"):
            resource = self._look_up(scope.resource, uri) if uri else scope.resource
            found = None if resource is None else self._walk(resource, fragment)
        else:
            target = self._look_up(scope.resource, reference)
            found = None if target is None else (target, self._resource_of.get(id(target), self.root))
        if found is None:
            return None
        if keyword != "$ref" and isinstance(found[0], dict) and _dynamic_name(found[0]) == fragment:
            found = scope.anchors.get(fragment, found)
        return found[0], self.enter(scope, found[1])

    def pointer(self, subschema: Any) -> str:
        """Returns the JSON Pointer of `subschema`. It searches the document, so use it only for messages."""
        return next((path for path, schema, _ in self._containers() if schema is subschema), "")

    def _walk(self, resource: Any, fragment: str) -> tuple[Any, Any] | None:
        found = resource
        for step in steps_of(unquote(fragment)):
            try:
                found = found[int(step) if isinstance(found, list) else step]
            except (LookupError, TypeError, ValueError):
                return None
            resource = found if isinstance(found, dict) and self.is_resource(found) else resource
        return found, resource

    def _containers(self) -> Iterator[tuple[str, Any, Any]]:
        """Yields (JSON Pointer, value, enclosing resource) for each object and array."""
        seen: set[int] = set()
        pending: list[tuple[str, Any, Any]] = [("", self.root, self.root)] if isinstance(self.root, dict) else []
        while pending:
            path, value, resource = pending.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            resource = value if isinstance(value, dict) and self.is_resource(value) else resource
            yield path, value, resource
            children = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [
                (path + pointer([key]), child, resource) for key, child in children if isinstance(child, dict | list)
            ][::-1]

    def _anchors(self, resource: Any) -> dict[str, Any]:
        if self._dynamic is None:
            self._dynamic = {}
            for _, schema, owner in self._containers():
                if isinstance(schema, dict) and (name := _dynamic_name(schema)) is not None:
                    self._dynamic.setdefault(id(owner), {})[name] = (schema, owner)
        return self._dynamic.get(id(resource), {})

    def _look_up(self, resource: Any, reference: str) -> Any:
        from referencing.exceptions import NoSuchResource, Unresolvable

        self.meter.spend(20)
        if not self._resolvers:
            for _ in self._containers():
                self.meter.spend(12)
        try:
            if not self._resolvers:
                self._crawl()
            return self._resolvers[id(resource)].lookup(reference).contents
        # the last three mean a malformed schema
        except (Unresolvable, NoSuchResource, AttributeError, TypeError, ValueError):
            return None

    def _crawl(self) -> None:
        from referencing import Registry, jsonschema

        drafts = {4: jsonschema.DRAFT4, 6: jsonschema.DRAFT6, 7: jsonschema.DRAFT7, 2019: jsonschema.DRAFT201909}
        specification = drafts.get(self.draft, jsonschema.DRAFT202012)
        root = specification.create_resource(self.root)
        base = root.id() or ""
        registry: Registry[Any] = Registry().with_resource(base, root).crawl()
        outer: list[tuple[str, Resolver[Any]]] = []  # the resources around the current one
        for path, schema, resource in self._containers():
            self._resource_of[id(schema)] = resource
            if schema is resource:
                while outer and not path.startswith(outer[-1][0] + "/"):
                    outer.pop()
                inner = specification.create_resource(schema)
                resolver = outer[-1][1].in_subresource(inner) if outer else registry.resolver(base)
                self._resolvers[id(schema)] = resolver
                outer.append((path, resolver))


def _dynamic_name(schema: dict[str, Any]) -> str | None:
    """Returns the dynamic anchor's name. 2019-09's `$recursiveAnchor` counts as one named ""."""
    name = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
    return name if isinstance(name, str) else None
