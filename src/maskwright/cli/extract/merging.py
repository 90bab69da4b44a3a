"""Merges the records of a document's parts into one that fits the schema. docs/extract.md gives the rule."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from maskwright.cli.extract.records import Leaf, Record, Tree, data_of, leaves_of
from maskwright.cli.jobs.answers import worst
from maskwright.engine import ReplyWarning
from maskwright.guided.json_scanner import Path
from maskwright.guided.pointers import pointer

Fits = Callable[[Tree], bool]


def merge(parts: Sequence[Record], fits: Fits) -> Record:
    """`parts` are in the document's order, and the tree of each `fits`."""
    status = worst(part.status for part in parts)
    warnings = [
        ReplyWarning("read_in_parts", f"the text is longer than the context, and was read in {len(parts)} parts")
    ]
    trees = [part.tree for part in parts if part.tree is not None]
    tree = None if status == "failed" or not trees else _union(trees, (), warnings)
    if tree is not None and not fits(tree):
        tree, status = _most_of(tree, max(trees, key=_rank), fits), "cut"
        warnings.append(
            ReplyWarning("merge_narrowed", "together the parts' values break the schema, so some are left out")
        )
    for number, part in sorted(enumerate(parts, 1), key=lambda each: each[1].status != "failed"):
        warnings += [each._replace(message=f"in part {number}, {each.message}") for each in part.warnings]
    return Record(status, tuple(warnings), tree)


def _union(trees: Sequence[Tree], path: Path, warnings: list[ReplyWarning]) -> Tree:
    trees = [tree for tree in trees if _has_values(tree)] or trees[:1]
    best = max(trees, key=_rank)
    if isinstance(best, dict):
        objects = [tree for tree in trees if isinstance(tree, dict)]
        keys = dict.fromkeys(key for each in objects for key in each)
        return {key: _union([each[key] for each in objects if key in each], (*path, key), warnings) for key in keys}
    if isinstance(best, list):
        return _joined([tree for tree in trees if isinstance(tree, list)])
    rivals = {_spelling(tree): None for tree in trees if _rank(tree)[0] == _rank(best)[0]}
    if others := [each[:80] for each in rivals if each != _spelling(best)]:
        message = (
            f"{pointer(path) or 'the value'} is {_spelling(best)[:80]}, and other parts gave {', '.join(others[:3])}"
        )
        warnings.append(ReplyWarning("parts_disagree", message))
    return best


def _joined(lists: Sequence[list[Tree]]) -> list[Tree]:
    """An item that one part repeats stays repeated. One that an earlier part gave may come from the overlap."""
    items: list[Tree] = []
    seen: set[str] = set()
    for each in lists:
        items += [item for item in each if _spelling(item) not in seen]
        seen.update(map(_spelling, each))
    return items


def _most_of(wanted: Tree, fallback: Tree | None, fits: Fits) -> Tree | None:
    """As much of `wanted` as fits. `fallback` fits in its place, where None stands for a key that is absent."""
    if fits(wanted):
        return wanted
    if isinstance(wanted, dict) and isinstance(fallback, dict):
        kept = dict(fallback)
        for key, child in wanted.items():
            if (most := _most_of(child, kept.get(key), partial(_fits_as, fits, kept, key))) is not None:
                kept[key] = most
        return kept
    return (_best_items(wanted, fits) if isinstance(wanted, list) else None) or fallback


def _fits_as(fits: Fits, siblings: dict[str, Tree], key: str, child: Tree) -> bool:
    return fits({**siblings, key: child})


def _best_items(items: list[Tree], fits: Fits) -> list[Tree]:
    """As many of the best as fit, in their own order."""
    ranked = sorted(range(len(items)), key=lambda index: _rank(items[index]), reverse=True)
    kept: list[Tree] = []
    for count in range(1, len(items)):
        if fits(more := [items[index] for index in sorted(ranked[:count])]):
            kept = more
        elif kept:
            break
    return kept


def _rank(tree: Tree) -> tuple[bool, float]:
    """Whether its part gives evidence for it, and its probability. A container has its best value's."""
    return max((_leaf_rank(leaf) for _, leaf in leaves_of(tree)), default=(False, 0.0))


def _leaf_rank(leaf: Leaf) -> tuple[bool, float]:
    return leaf.span is not None or leaf.value is True, leaf.probability or 0.0


def _has_values(tree: Tree) -> bool:
    return any(leaf.value not in (None, "") for _, leaf in leaves_of(tree))


def _spelling(tree: Tree) -> str:
    return json.dumps(data_of(tree), ensure_ascii=False, sort_keys=True)
