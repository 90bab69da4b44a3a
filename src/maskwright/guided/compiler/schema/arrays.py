"""Lowers an array case to grammar rules."""

from functools import partial
from itertools import combinations, product
from typing import TYPE_CHECKING

from maskwright.guided.compiler import numbers
from maskwright.guided.compiler.expressions import NOTHING, Expr, Marks, all_of, alt, cat, lexeme, members, repeat
from maskwright.guided.compiler.schema.canonical import Canonical
from maskwright.guided.compiler.schema.cases import (
    Arrays,
    Case,
    Literals,
    Numbers,
    Objects,
    Strings,
    Term,
    joined,
    lesser,
)
from maskwright.guided.compiler.schema.nodes import FALSE
from maskwright.guided.compiler.schema.objects import declared_keys, object_rule
from maskwright.guided.compiler.schema.raw_syntax import raw_text
from maskwright.guided.compiler.schema.syntax import before_keys, quoted, string_lexeme, strings_text

if TYPE_CHECKING:
    from maskwright.guided.compiler.schema.lowering import Lowering

_MAX_CONTAINS = 6
_MAX_SEARCHED_ITEMS = 128  # past the minimum, where `contains` meets `maxItems` or `maxContains`


def array_rule(lowering: "Lowering", case: Arrays) -> Expr:
    if case.unique and (case.most is None or case.most > 1):
        return _unique(lowering, case)
    if len(case.contains) > _MAX_CONTAINS:
        lowering.narrow(f"arrays that need more than {_MAX_CONTAINS} `contains` at once are left out")
        return NOTHING
    return _Sequence(lowering, case).rest(0, (0,) * len(case.contains))


class _Sequence:
    """An automaton over array items, with one rule per state. A state is the index and a count per `contains`.

    Past the prefix, once nothing is left to count, the remaining items are one counted repeat.
    """

    def __init__(self, lowering: "Lowering", case: Arrays) -> None:
        self._lowering, self._case = lowering, case
        self._marks = lowering.syntax.array_lexemes
        self._calls: dict[tuple[int, tuple[int, ...]], Expr] = {}
        self._last_special = max(len(case.prefix), case.least, 1, *(contains.start for contains in case.contains))

    def rest(self, index: int, counts: tuple[int, ...]) -> Expr:
        case, marks, value = self._case, self._marks, self._lowering.value
        before = marks.separator if index else marks.first
        pairs = list(zip(counts, case.contains, strict=True))
        found_all = all(count >= contains.least for count, contains in pairs)
        end = (marks.close if index else marks.empty) if found_all and index >= case.least else NOTHING
        if index == case.most:
            return end
        if found_all and index >= len(case.prefix) and all(contains.most is None for contains in case.contains):
            item = value(case.rest)
            more = repeat(
                cat(marks.separator, item), max(case.least - index - 1, 0), case.most and case.most - index - 1
            )
            return alt(end, cat(before, item, more, marks.close))
        if max(index - self._last_special, *(count - each.least for count, each in pairs), 0) > _MAX_SEARCHED_ITEMS:
            self._lowering.narrow(f"`contains` is followed for only {_MAX_SEARCHED_ITEMS} items past the minimum")
            return end

        following = index + 1 if case.most is not None else min(index + 1, self._last_special)
        loops, exits = [], [end]
        for term, after in self._steps(index, counts):
            if (following, after) == (index, counts):
                loops.append(cat(before, value(term)))
            else:
                exits.append(cat(before, value(term), self._call(following, after)))
        return cat(repeat(alt(*loops)), alt(*exits)) if loops else alt(*exits)

    def _call(self, index: int, counts: tuple[int, ...]) -> Expr:
        if (index, counts) not in self._calls:
            self._calls[index, counts] = self._lowering.defer(partial(self.rest, index, counts))
        return self._calls[index, counts]

    def _steps(self, index: int, counts: tuple[int, ...]) -> list[tuple[Term, tuple[int, ...]]]:
        """Returns the transitions at `index`, as (term for the item, `contains` counts after it)."""
        choices: list[list[tuple[Term, int]]] = []
        for count, (node, least, most, start) in zip(counts, self._case.contains, strict=True):
            if index < start or (most is None and count >= least):
                choices.append([((), count)])
            else:  # without an upper bound, an uncounted item may also match
                missed: Term = () if most is None else (node.opposite,)
                choices.append([(missed, count)] + ([((node,), count + 1)] if count != most else []))
        self._lowering.meter.spend(4 << len(choices))
        return [
            (
                joined(self._case.item(index), tuple(node for term, _ in picks for node in term)),
                tuple(n for _, n in picks),
            )
            for picks in product(*choices)
        ]


def _unique(lowering: "Lowering", case: Arrays) -> Expr:
    """Lowers `uniqueItems` to `members`. The key is the scalar itself, an object's first value, or the whole item."""
    plain = case._replace(unique=False, most=1)
    one_item = lowering.defer(partial(array_rule, lowering, plain)) if case.least < 2 else NOTHING
    if case.prefix or case.contains:
        if _are_apart(lowering, case):
            return array_rule(lowering, case._replace(unique=False))
        lowering.narrow("with `uniqueItems`, every item has to satisfy all of `prefixItems` and `contains`")
    _, term, least, most, _, _ = _uniform(case)
    if most is not None and least > most:
        return one_item

    items = lowering.cases(term)
    has_containers = any(isinstance(item, Arrays | Objects) for item in items)
    if lowering.syntax.raw_quote:
        if has_containers:
            lowering.narrow("with `uniqueItems` in this call format, an array or object stands alone")
        return alt(lowering.defer(partial(_unique_raw, lowering, items, least, most)), one_item)
    objects = [item for item in items if isinstance(item, Objects)]
    marks, keys = _scalar_keys(lowering, items, lowering.syntax.array)
    lists = [members(marks, (), (), [(key, "", False) for key in keys], least, most)]
    lists += [rule for item in objects if (rule := _unique_objects(lowering, item, least, most))]
    # Whole-item keys force one layout, so with flexible whitespace they are used only if minItems needs them.
    suits_layout = lowering.options.whitespace in ("spaced", "compact") or least > 1
    if has_containers and suits_layout and not _have_identifiers(lowering, items):
        whole = lexeme(Canonical(lowering).value(term))
        lists.append(members(lowering.syntax.array, (), (), [(whole, "", False)], least, most))
        lowering.narrow("with `uniqueItems`, arrays and objects have to be shallow, without escapes or undeclared keys")
    elif has_containers:
        lowering.narrow("with `uniqueItems`, objects have to differ in their first value, and an array stands alone")
    calls = [lowering.defer(partial(lambda rule: rule, each)) for each in lists]
    return alt(*calls, one_item if has_containers or case.prefix or case.contains else NOTHING)


def _unique_raw(lowering: "Lowering", items: list[Case], least: int, most: int | None) -> Expr:
    """Unique scalars, where strings are raw. The closing quote is no part of a key, so that a pattern ends there."""
    quote, strings = lowering.syntax.raw_quote, [item for item in items if isinstance(item, Strings)]
    string = lexeme(cat(quote, all_of(strings_text(strings), raw_text(quote))))
    keys = [(lexeme(alt(*_other_scalars(lowering, items))), "", False), (string, quote, False)]
    return members(lowering.syntax.array, (), (), keys, least, most)


def _have_identifiers(lowering: "Lowering", items: list[Case]) -> bool:
    """Whether the items are objects whose first key is a required free string, a cheap uniqueness key."""
    if len(items) > 1 or not isinstance(items[0], Objects):
        return False
    name = next(iter(declared_keys(items[0])), None)
    return name in items[0].required and any(case.values is None for case in lowering.strings(items[0].named[name]))


def _length_limit(case: Arrays) -> int | None:
    return lesser(case.most, len(case.prefix) if FALSE in case.rest else None)


def _are_apart(lowering: "Lowering", case: Arrays) -> bool:
    """Whether the item schemas are pairwise disjoint, so that `uniqueItems` holds without enforcement."""
    limit = _length_limit(case)
    if limit is None or limit > len(case.prefix) + 1:
        return False
    lowering.meter.spend(limit**2)
    return all(lowering.algebra.is_void(joined(*pair)) for pair in combinations(map(case.item, range(limit)), 2))


def _uniform(case: Arrays) -> Arrays:
    """Narrows `case` to a subset in which every item has the same schema."""
    least, most = case.least, _length_limit(case)
    terms = [*case.prefix[:most], case.rest if most is None or most > len(case.prefix) else ()]
    for contains in case.contains:
        if contains.least:
            terms.append((contains.node,))
            least, most = max(least, contains.start + contains.least), lesser(most, contains.most)
        elif contains.most is not None:
            terms.append((contains.node.opposite,))
    return Arrays((), tuple(dict.fromkeys(node for term in terms for node in term)), least, most)


def _scalar_keys(lowering: "Lowering", cases: list[Case], marks: Marks) -> tuple[Marks, list[Expr]]:
    """Lexemes for the scalars among `cases`, such that equal values have equal keys."""
    strings = [case for case in cases if isinstance(case, Strings)]
    texts = _other_scalars(lowering, cases)
    opening = bool(texts)
    keys = [lexeme(alt(*texts))] if texts else []
    if all(case.values is not None for case in strings):
        keys.append(lexeme(alt(*(quoted(value)[not opening :] for case in strings for value in case.values or ()))))
    else:
        keys.append(string_lexeme(strings, opening, is_fixed=lowering.syntax.is_fixed))
    return marks if opening else before_keys(marks, '"'), keys


def _other_scalars(lowering: "Lowering", cases: list[Case]) -> list[Expr]:
    """The literals and numbers among `cases`, with one spelling for each value."""
    texts: list[Expr] = [value for case in cases if isinstance(case, Literals) for value in case.values]
    for case in cases:
        if isinstance(case, Numbers):
            texts.append(
                lowering.number(case) if case.whole and len(cases) == 1 else numbers.canonical(lowering.number(case))
            )
    return texts


def _unique_objects(lowering: "Lowering", item: Objects, least: int, most: int | None) -> Expr | None:
    name = next(iter(declared_keys(item)), None)
    if name is None or item.keys or item.most == 0:
        return None
    braces = lowering.syntax.object
    opening = cat(braces.first, quoted(name)[1:], lowering.syntax.colon_text)
    marks, keys = _scalar_keys(lowering, lowering.cases(item.named[name]), before_keys(lowering.syntax.array, opening))
    others = item._replace(
        named={**item.named, name: (FALSE,)},
        required=tuple(other for other in item.required if other != name),
        least=max(item.least - 1, 0),
        most=item.most and item.most - 1,
    )
    layout = lowering.layout._replace(marks=braces._replace(empty=braces.close, first=braces.separator))
    rest = lowering.defer(partial(object_rule, lowering, others, layout))
    return members(marks, (), (), [(key, rest, False) for key in keys], least, most)
