"""Builds one lexeme for a whole array or object, with one text per value, so that `uniqueItems` can compare texts.

It excludes what has no canonical form here: flexible whitespace, escapes in free strings, undeclared keys and deep
nesting.
"""

from typing import TYPE_CHECKING

from maskwright.guided.compiler import numbers
from maskwright.guided.compiler.charsets import JSON_UNESCAPED
from maskwright.guided.compiler.expressions import NOTHING, Expr, all_of, alt, cat, chars, optional, repeat
from maskwright.guided.compiler.schema.cases import Arrays, Case, Literals, Numbers, Objects, Term
from maskwright.guided.compiler.schema.objects import declared_keys
from maskwright.guided.compiler.schema.syntax import quoted, string_text

if TYPE_CHECKING:
    from maskwright.guided.compiler.schema.lowering import Lowering

_MAX_DEPTH = 2
_MAX_PARTS = 16  # declared keys, or `prefixItems`
_UNESCAPED = chars(JSON_UNESCAPED)

Path = tuple[str | None, ...]  # keys, and None for any index


class Canonical:
    def __init__(self, lowering: "Lowering") -> None:
        self._lowering = lowering
        pause = "" if lowering.options.whitespace == "compact" else " "
        self._comma, self._colon = f",{pause}", f":{pause}"
        self._ranks: dict[Path, int] = {}  # all cases at one path must use the same key order

    def value(self, term: Term, path: Path = ()) -> Expr:
        return alt(*(self._case(case, path) for case in self._lowering.cases(term)))

    def _case(self, case: Case, path: Path) -> Expr:
        self._lowering.meter.spend(8)
        if isinstance(case, Literals):
            return alt(*case.values)
        if isinstance(case, Numbers):
            return numbers.canonical(self._lowering.number(case))
        if isinstance(case, Arrays):
            return self._array(case, (*path, None)) if len(path) < _MAX_DEPTH else NOTHING
        if isinstance(case, Objects):
            return self._object(case, path) if len(path) < _MAX_DEPTH else NOTHING
        if case.values is not None:
            self._lowering.meter.spend(len(case.values))
            return alt(*map(quoted, case.values))
        return cat('"', all_of(string_text(case), repeat(_UNESCAPED, case.least, case.most)), '"')

    def _array(self, case: Arrays, path: Path) -> Expr:
        if case.contains or case.unique or len(case.prefix) > _MAX_PARTS:
            return NOTHING
        leading = max(len(case.prefix), 1) if case.most is None else min(max(len(case.prefix), 1), case.most)
        more = None if case.most is None else case.most - leading
        text = repeat(cat(self._comma, self.value(case.rest, path)), max(case.least - leading, 0), more)
        for index in reversed(range(leading)):
            text = cat(self._comma if index else "", self.value(case.item(index), path), text)
            text = optional(text) if index >= case.least else text
        return cat("[", text, "]")

    def _object(self, case: Objects, path: Path) -> Expr:
        names = list({**declared_keys(case), **dict.fromkeys(case.required)})
        has_counts = case.least > len(case.required) or (case.most is not None and case.most < len(names))
        if case.keys or has_counts or len(names) > _MAX_PARTS:
            return NOTHING
        names.sort(key=lambda name: self._ranks.setdefault((*path, name), len(self._ranks)))
        first: Expr = ""  # the remaining members, if none has been written yet
        later: Expr = ""  # the remaining members, after at least one
        for name in reversed(names):
            member = cat(quoted(name), self._colon, self.value(case.named[name], (*path, name)))
            is_required = name in case.required
            first = alt(cat(member, later), NOTHING if is_required else first)
            later = cat(cat(self._comma, member) if is_required else optional(cat(self._comma, member)), later)
        return cat("{", first, "}")
