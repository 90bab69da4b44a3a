"""The complement of a case within its JSON type, as a union with one case for each way to fail it."""

from collections.abc import Iterator

from maskwright.guided.compiler.schema.cases import (
    Arrays,
    Case,
    Contains,
    Literals,
    Numbers,
    Objects,
    Others,
    Strings,
    Term,
)
from maskwright.guided.compiler.schema.nodes import FALSE, AllOf, Node, Own

LOST = None
"""Yielded in place of a case, for values of the complement that the normal form cannot express."""


def outside(case: Case, context: Case) -> Iterator[Case | None]:
    """Yields the complement of `case`, likeliest first. Intersect each with `context`, whose keys it may name."""
    if isinstance(case, Literals):
        if others := tuple(value for value in Literals().values if value not in case.values):
            yield Literals(others)
    elif isinstance(case, Numbers):
        yield from _numbers(case)
    elif isinstance(case, Strings):
        yield from _strings(case)
    elif isinstance(case, Arrays):
        yield from _arrays(case)
    else:
        assert isinstance(context, Objects)
        yield from _objects(case, context)


def _counts(case: Strings | Arrays | Objects) -> Iterator[Case]:
    if case.least:
        yield type(case)(most=case.least - 1)
    if case.most is not None:
        yield type(case)(least=case.most + 1)


def _numbers(case: Numbers) -> Iterator[Case]:
    if case.values is not None:
        yield Numbers(excluded=case.values)
    if case.low:
        yield Numbers(high=(case.low[0], not case.low[1]))
    if case.high:
        yield Numbers(low=(case.high[0], not case.high[1]))
    if case.step:
        yield Numbers(avoided=(case.step,))


def _strings(case: Strings) -> Iterator[Case | None]:
    if case.values is not None:
        yield Strings(excluded=case.values)
    yield from _counts(case)
    for pattern in case.patterns:
        yield Strings(patterns=(pattern.opposite,))


def _arrays(case: Arrays) -> Iterator[Case | None]:
    yield from _counts(case)
    for index, term in enumerate(case.prefix):
        for node in term:
            yield Arrays((*[()] * index, (node.opposite,)), least=index + 1)
    for node in case.rest:
        yield Arrays(least=len(case.prefix) + 1, contains=(Contains(node.opposite, start=len(case.prefix)),))
    for node, least, most, start in case.contains:
        if least:
            yield Arrays(contains=(Contains(node, 0, least - 1, start),))
        if most is not None:
            yield Arrays(contains=(Contains(node, most + 1, None, start),))
    if case.unique:
        yield LOST


def _objects(case: Objects, context: Objects) -> Iterator[Case | None]:
    def having(name: str, term: Term) -> Objects:
        return Objects({name: term}, (name,))

    for name in case.required:  # missing or wrong
        for node in case.named[name] or (None,):
            yield Objects({name: (node.opposite if node else FALSE,)})
    yield from _counts(case)

    unnamed = [name for name in context.named if name not in case.named]
    for others in case.others:
        for node in others.term:
            yield from (having(name, (node.opposite,)) for name in others.select(unnamed))
    required = set(case.required)
    for name, term in case.named.items():
        if name not in required:
            yield from (having(name, (node.opposite,)) for node in term)
    for node in case.keys:
        for name in context.named:
            yield Objects({name: ()}, (name,), keys=(_unless(name, node),))

    # The normal form cannot express "some undeclared key fails", so use the subset "all of them fail".
    absent = dict.fromkeys(case.named, (FALSE,))
    for others in case.others:
        elsewhere = tuple(Others((pattern.opposite,), (FALSE,)) for pattern in others.patterns)
        for node in others.term:
            yield Objects(absent, others=(*elsewhere, Others((), (node.opposite,))), least=1)
    for node in case.keys:
        yield Objects(keys=(node.opposite,), least=1)
    has_unknown_keys = not any(not others.patterns and FALSE in others.term for others in context.others)
    if (case.others or case.keys) and has_unknown_keys:
        yield LOST


def _unless(name: str, node: Node) -> Node:
    """Returns a key schema that allows every key, except that `name` must fail `node`."""
    return node.like(Own({Strings: Strings(values=(name,))}), AllOf((node,))).opposite
