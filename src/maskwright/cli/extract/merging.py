"""Merges the records of a document's parts into one that fits the schema. docs/extract.md gives the rule."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from maskwright.cli.extract.records import Leaf, Record, Tree, data_of, leaves_of
from maskwright.cli.jobs.answers import worst
from maskwright.engine import ReplyWarning
from maskwright.engine.revision.source import words
from maskwright.guided.json_scanner import Path
from maskwright.guided.pointers import pointer

Fits = Callable[[Tree], bool]

_LABEL_CHARS = 60
_STEM_CHARS = 4


def merge(parts: Sequence[Record], text: str, fits: Fits) -> Record:
    """`parts` are in the order of `text`, and the tree of each `fits`."""
    status = worst(part.status for part in parts)
    warnings = [ReplyWarning("read_in_parts", f"the text is longer than the context, so it has {len(parts)} parts")]
    trees = [part.tree for part in parts if part.tree is not None]
    tree = None if status == "failed" or not trees else _union(trees, (), text, warnings)
    if tree is not None and not fits(tree):
        tree, status = _most_of(tree, max(trees, key=_rank), fits), "cut"
        warnings.append(ReplyWarning("merge_narrowed", "all the parts' values would break the schema, so some are out"))
    for number, part in sorted(enumerate(parts, 1), key=lambda each: each[1].status != "failed"):
        notable = (each for each in part.warnings if each.code != "guess_omitted")  # most parts lack most values
        warnings += [each._replace(message=f"in part {number}, {each.message}") for each in notable]
    return Record(status, tuple(warnings), tree)


def _union(trees: Sequence[Tree], path: Path, text: str, warnings: list[ReplyWarning]) -> Tree:
    trees = [tree for tree in trees if _has_values(tree)] or trees[:1]
    best = max(trees, key=_rank)
    if isinstance(best, Leaf):
        return _chosen([tree for tree in trees if isinstance(tree, Leaf)], path, text, warnings)
    if isinstance(best, list):
        return _joined([tree for tree in trees if isinstance(tree, list)])
    objects = [tree for tree in trees if isinstance(tree, dict)]
    keys = dict.fromkeys(key for each in objects for key in each)
    return {key: _union([each[key] for each in objects if key in each], (*path, key), text, warnings) for key in keys}


def _chosen(leaves: Sequence[Leaf], path: Path, text: str, warnings: list[ReplyWarning]) -> Leaf:
    """A value that had rivals keeps only its share of the probability, so that a review comes to it sooner."""
    best = max(leaves, key=lambda leaf: (_is_labelled(leaf, path, text), _rank(leaf)))
    peers = [leaf for leaf in leaves if _has_evidence(leaf) == _has_evidence(best)]
    if not (rivals := [leaf for leaf in peers if leaf.value != best.value]):
        return best
    others = ", ".join(list(dict.fromkeys(_spelling(leaf)[:80] for leaf in rivals))[:3])
    message = f"{pointer(path) or 'the value'} is {_spelling(best)[:80]}, and other parts gave {others}"
    warnings.append(ReplyWarning("parts_disagree", message))
    if not best.probability:
        return best
    against, total = (sum(leaf.probability or 0 for leaf in each) for each in (rivals, peers))
    return replace(best, probability=best.probability * (1 - against / total))


def _is_labelled(leaf: Leaf, path: Path, text: str) -> bool:
    """Whether a word of its key stands shortly before it, as `signed` does for `signer`."""
    if leaf.span is None or not path:
        return False
    before = words(text[max(leaf.span.start - _LABEL_CHARS, 0) : leaf.span.start])
    key = words(re.sub("(?<=[a-z])(?=[A-Z])", " ", str(path[-1])))
    return any(word.startswith(name[:_STEM_CHARS]) for name in key if len(name) > 2 for word in before)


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
    ranks = ((_has_evidence(leaf), leaf.probability or 0.0) for _, leaf in leaves_of(tree))
    return max(ranks, default=(False, 0.0))


def _has_evidence(leaf: Leaf) -> bool:
    """`true` counts, since a part that lacks a thing says `false`."""
    return leaf.span is not None or leaf.value is True


def _has_values(tree: Tree) -> bool:
    return any(leaf.value not in (None, "") for _, leaf in leaves_of(tree))


def _spelling(tree: Tree) -> str:
    return json.dumps(data_of(tree), ensure_ascii=False, sort_keys=True)
