"""Reads a subschema into the parts of its node: its own keywords, and how it combines others."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from maskwright.guided.compiler.schema.cases import (
    EVERY,
    Arrays,
    Case,
    Literals,
    Mention,
    Numbers,
    Objects,
    Others,
    Strings,
    Term,
)
from maskwright.guided.compiler.schema.keywords import (
    COMBINING,
    DEPENDENCIES,
    KEYWORDS,
    LISTS,
    NOT_IN_DRAFT,
    REFERENCES,
    UNEVALUATED,
)
from maskwright.guided.compiler.schema.nodes import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Foreign,
    If,
    Node,
    Not,
    Own,
    Part,
    Unevaluated,
)
from maskwright.guided.compiler.schema.own import OwnReader
from maskwright.guided.compiler.schema.subschemas import node_of, referred
from maskwright.guided.openapi import Discriminator

_SPELLINGS = {None: "null", True: "true", False: "false"}


def parts_of(node: Node) -> list[Part]:
    if node.parts is None:
        node.parts = _Reader(node).parts()
    return node.parts


class _Reader(OwnReader):
    def parts(self) -> list[Part]:
        keywords = KEYWORDS.intersection(self._schema)
        if "$ref" in keywords and self._draft <= 7:  # these drafts ignore the siblings of `$ref`
            return self._read(frozenset(["$ref"]))
        foreign = keywords & NOT_IN_DRAFT[self._draft]
        parts = self._read(keywords - foreign if foreign else keywords)
        if foreign - UNEVALUATED:
            parts.append(Foreign(self._node.like(*self._read(foreign - UNEVALUATED))))
        if keywords & UNEVALUATED:
            rest = self._node.like(*parts)
            last = Unevaluated(rest, self._optional("unevaluatedProperties"), self._optional("unevaluatedItems"))
            return [AllOf((rest,)), Foreign(self._node.like(last))] if foreign & UNEVALUATED else [last]
        return parts

    def _read(self, keywords: frozenset[str]) -> list[Part]:
        """Returns the parts in the schema's source order, which determines the order of generated keys."""
        if keywords.isdisjoint(COMBINING):
            return [self._own(keywords)]
        parts: list[Part] = []
        own = keywords - COMBINING
        own_place = "properties" if "properties" in own else "required" if "required" in own else next(iter(own), None)
        for keyword in self._schema:
            if keyword == own_place:
                parts.append(self._own(own))
            elif keyword in keywords and keyword in COMBINING:
                parts += self._combining(keyword)
        return parts

    def _combining(self, keyword: str) -> Iterable[Part]:
        if keyword in REFERENCES:
            return [AllOf((referred(self._node, keyword),))]
        if keyword in LISTS:
            branches = self._children(keyword)
            if keyword != "allOf" and (discriminator := Discriminator.of(self._schema)):
                tags = map(discriminator.tags, self._schema[keyword])
                branches = list(map(partial(self._tagged, discriminator.key), branches, tags))
            return [LISTS[keyword](tuple(branches))]
        if keyword == "not":
            return [Not(self._child(keyword))]
        if keyword == "if":
            return [If(self._child("if"), self._optional("then") or TRUE, self._optional("else") or TRUE)]
        if keyword in DEPENDENCIES:
            return [self._dependency(keyword, name) for name in self._get(keyword, dict, "an object")]
        values = [self._schema["const"]] if keyword == "const" else self._get("enum", list, "an array")
        return [self._one_of_values(values, keyword)]

    def _tagged(self, key: str, branch: Node, tags: list[Any] | None) -> Node:
        """`branch`, for objects that have `key` with one of `tags`."""
        values = () if tags is None else (self._node.like(self._one_of_values(tags, "discriminator")),)
        has_tag = Own({**EVERY, Objects: _requiring((key,))._replace(named={key: values})})
        return self._node.like(AllOf((branch,)), has_tag)

    def _dependency(self, keyword: str, name: str) -> Part:
        def with_keys(*names: str, types: dict[type, Case]) -> Node:
            return self._node.like(Own({**types, Objects: _requiring(names)}))

        needed = self._schema[keyword][name]
        if isinstance(needed, list) or keyword == "dependentRequired":
            then = with_keys(*self._names(needed, keyword, name), types=EVERY)
        else:
            then = node_of(self._node, self._scope, needed, keyword, name)
        return If(with_keys(name, types={}), then, TRUE)

    def _one_of_values(self, values: list[Any], keyword: str) -> Part:
        self._meter.spend(len(values))
        scalars: dict[type, dict[Any, None]] = {}
        containers = []
        for value in values:
            if isinstance(value, str):
                scalars.setdefault(Strings, {})[value] = None
            elif value is None or isinstance(value, bool):
                scalars.setdefault(Literals, {})[_SPELLINGS[value]] = None
            elif isinstance(value, dict | list | tuple):
                self._meter.spend(8 + 4 * len(value))
                containers.append(self._node.like(Own(self._container(value, keyword))))
            else:
                self._meter.spend(4)
                scalars.setdefault(Numbers, {})[self._number(value, keyword)] = None
        own = Own({kind: kind(values=tuple(found)) for kind, found in scalars.items()})
        return AnyOf((self._node.like(own), *containers)) if containers else own

    def _container(self, value: Any, keyword: str) -> dict[type, Case]:
        def constant(inner: Any) -> Term:
            return (self._node.like(self._one_of_values([inner], keyword)),)

        if not isinstance(value, dict):
            return {Arrays: Arrays(tuple(map(constant, value)), (), len(value), len(value))}
        names = self._names(list(value), keyword)
        named = {name: constant(value[name]) for name in names}
        return {Objects: Objects(named, names, (Others((), (FALSE,)),), mentions=(Mention((), names, (), (), True),))}


def _requiring(names: tuple[str, ...]) -> Objects:
    return Objects(dict.fromkeys(names, ()), names, mentions=(Mention((), None, names, (), False),))
