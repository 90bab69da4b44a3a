"""Lowers a tool's parameters to key-value pairs: the object compiler, run with a call format's punctuation."""

import re
from copy import copy
from functools import partial
from itertools import chain

from maskwright.guided.calls.syntax import Pairs
from maskwright.guided.calls.value_types import ValueTypes, json_patterns
from maskwright.guided.compiler.expressions import ANY_TEXT, NOTHING, Expr, Marks, all_of, alt, cat, negate
from maskwright.guided.compiler.limits import Meter
from maskwright.guided.compiler.regex import read_regex
from maskwright.guided.compiler.schema.cases import Arrays, Case, Literals, Numbers, Objects, Strings, Term
from maskwright.guided.compiler.schema.lowering import Lowering
from maskwright.guided.compiler.schema.objects import Layout, object_rule
from maskwright.guided.compiler.schema.raw_syntax import BareKeys, RawSyntax, fits_raw, raw_string
from maskwright.guided.constraints import JsonSchema

_MARKUP = re.compile(r"[<&\n]")
_TYPE_OF_CASE = {Numbers: "number", Arrays: "array", Objects: "object"}


class PairsLowering(Lowering):
    def __init__(self, constraint: JsonSchema, pairs: Pairs, first_rule: int = 0, meter: Meter | None = None) -> None:
        super().__init__(constraint, first_rule, meter)
        self.syntax = RawSyntax(pairs.quote) if pairs.is_deep else copy(self.syntax)
        self.syntax.is_python = pairs.is_python
        self._pairs, self._types = pairs, ValueTypes(constraint.schema)
        self._keys = BareKeys(pairs.key_end, pairs.closing)
        marks = Marks(pairs.empty, pairs.opening, pairs.separator, pairs.closing)
        self._outermost = Layout(marks, self._keys.named, self._open_key, self._after_key)

    def whole(self, term: Term) -> Expr:
        objects = (case for case in self.cases(term) if isinstance(case, Objects))
        return alt(*(self.defer(partial(object_rule, self, case, self._outermost)) for case in objects))

    def _open_key(self, cases: list[Strings], condition: Expr) -> Expr:
        """It leaves out the keys that another branch declares, since the parser would read them with those types."""
        return self._keys.others(cases, all_of(condition, negate(alt(*self._types.keys))))

    def _after_key(self, key: str | None, term: Term) -> Expr:
        pairs = self._pairs
        # Where the text does not tell, the parser reads JSON first, if the schema allows it and a string too.
        types = None if pairs.is_typed else self._types.of(key)
        options = []
        for name, case in chain.from_iterable(map(_by_type, self.cases(term))):
            if isinstance(case, Strings):
                value = self._string(case, types, term) if types is None or name in types else NOTHING
            else:
                is_misread = types is not None and "string" in types and name not in types
                value = NOTHING if is_misread else cat(self.union([case]), pairs.end)
            options.append(cat(pairs.infixes[name], value))
        return alt(*options)

    def _string(self, case: Strings, types: frozenset[str] | None, term: Term) -> Expr:
        pairs = self._pairs
        if pairs.quote == '"':
            return cat(self.union([case]), pairs.end)
        scalars, starts = json_patterns(types or frozenset(), pairs.is_python)
        like_json = [*map(read_regex, scalars), *(cat(read_regex(start), ANY_TEXT) for start in starts)]
        misread = [*like_json, cat(pairs.wrapper[0], ANY_TEXT)] if pairs.wrapper else like_json
        raw = cat(pairs.quote, raw_string(case, pairs.terminator, negate(alt(*misread)) if misread else ANY_TEXT))
        unfit = tuple(text for text in case.values or () if not fits_raw(text, pairs.terminator))
        if len(pairs.quote) == 1:
            escaped = case if case.values is None else Strings(values=unfit)
            return alt(raw, cat(self.union([escaped]), pairs.end))
        if pairs.wrapper:
            before, after = pairs.wrapper
            wrapped = case if case.values is None else Strings(values=tuple(filter(_MARKUP.search, case.values)))
            return alt(raw, cat(pairs.quote + before, raw_string(wrapped, after + pairs.terminator)))
        if unfit:
            self.narrow(f"the model's call format cannot write a string that holds {pairs.terminator!r}", *term[:1])
        return raw


def _by_type(case: Case) -> list[tuple[str, Case]]:
    if isinstance(case, Literals):
        return [("null" if value == "null" else "boolean", Literals((value,))) for value in case.values]
    return [(_TYPE_OF_CASE.get(type(case), "string"), case)]
