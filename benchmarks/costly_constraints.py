"""The constraints of `costly_masks.py`: some known ones, and generators for its search."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import maskwright as mw
from maskwright.guided import Constraint

T = TypeVar("T")


def string(pattern: str, **keywords: Any) -> mw.JsonSchema:
    return mw.JsonSchema({"type": "string", "pattern": pattern, **keywords})


def unique(items: Any, **keywords: Any) -> mw.JsonSchema:
    return mw.JsonSchema({"type": "array", "uniqueItems": True, "items": items, **keywords})


KNOWN: dict[str, Constraint] = {
    **{
        pattern: mw.Regex(pattern)
        for pattern in [
            r"(.{1,200}\n?){1,50}",
            r"([^\n]{0,80}\n){1,30}",
            r"((\w{1,20} ?){1,15}\.){1,10}",
            r".*[aeiou].{200}",
        ]
    },
    r"^(\S+\s*){1,120}$, maxLength 900": string(r"^(\S+\s*){1,120}$", maxLength=900),
    r"^([\p{L} ]{1,40}[.,]?){1,40}$": string(r"^([\p{L} ]{1,40}[.,]?){1,40}$"),
    **{
        text: mw.Grammar(text)
        for text in [
            "root ::= root root | [a-z ]",
            'root ::= root " " root | [a-z]+ | "(" root ")"',
            "root ::= root root root | [a-z ]",
        ]
    },
    "100 or more unique strings": unique({"type": "string"}, minItems=100),
    "unique items of an enum of 20,000": unique({"enum": [f"tag {number}" for number in range(20_000)]}),
}


class Tape:
    """The random choices that generate a constraint. Changing a few gives a similar constraint."""

    def __init__(self, numbers: list[int]) -> None:
        self._numbers, self._used = numbers, 0

    @classmethod
    def fresh(cls, rng: random.Random) -> "Tape":
        return cls([rng.getrandbits(16) for _ in range(500)])

    def mutated(self, rng: random.Random) -> "Tape":
        numbers = self._numbers.copy()
        for _ in range(rng.randint(1, 3)):
            numbers[rng.randrange(min(self._used, len(numbers)))] = rng.getrandbits(16)
        return Tape(numbers)

    def pick(self, options: Sequence[T]) -> T:
        self._used += 1
        return options[self._numbers[self._used % len(self._numbers) - 1] % len(options)]


CLASSES = ["[^\\n]", "[a-z]", "[a-z ]", "[a-zA-Z0-9_]", "[^ ]", "[aeiou]", "[^,.]", "[0-9]", "[a-m]", "[ \\n]", "[^x]"]
COUNTS = ["", "", "?", "*", "+", "{3}", "{1,5}", "{2,20}", "{1,50}", "{40}", "{0,200}", "{10,}", "{1,1000}"]


def expression(tape: Tape, depth: int, atoms: Sequence[str], gap: str = "") -> str:
    """In the syntax that regexes and GBNF share."""
    if not depth or tape.pick([True, False, False]):
        return tape.pick(atoms) + tape.pick(COUNTS)
    parts = [expression(tape, depth - 1, atoms, gap) for _ in range(tape.pick([1, 2, 2, 3]))]
    return f"({tape.pick([gap, gap, '|']).join(parts)}){tape.pick(COUNTS)}"


def pattern(tape: Tape) -> str:
    ahead = tape.pick(["", "", "", "(?!.*{})", "(?=.*{})"]).format(expression(tape, 0, CLASSES))
    return ahead + expression(tape, 3, [*CLASSES, ".", r"\S", r"\p{L}", " ", r"\.", r"\n", "e"])


def patterned_string(tape: Tape) -> Constraint:
    lengths = {"minLength": tape.pick([0, 0, 10, 300]), "maxLength": tape.pick([10**10, 10**10, 400, 2000])}
    return string(tape.pick(["^{}$", "^{}$", "{}"]).format(pattern(tape)), **lengths)


def grammar(tape: Tape) -> Constraint:
    names = ["root", "a", "b"][: tape.pick([1, 2, 3])]
    atoms = [*CLASSES, '" "', '"."', '"e"']
    rules = [
        f"{name} ::= {expression(tape, 2, [*atoms, *names * 3], ' ')} | {expression(tape, 1, atoms, ' ')}"
        for name in names
    ]
    return mw.Grammar("\n".join(rules))


def unique_array(tape: Tape) -> Constraint:
    size = tape.pick([10, 300, 5000, 20_000])
    items = [
        {"type": "string"},
        {"type": "string", "maxLength": tape.pick([1, 3, 40])},
        {"type": "string", "pattern": f"^{expression(tape, 1, CLASSES)}$"},
        {"type": "integer", "minimum": 0, "maximum": size},
        {"type": "number"},
        {"enum": [f"tag {number}" for number in range(size)]},
        {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
        {"type": "array", "items": {"type": "integer"}, "maxItems": 3},
    ]
    return unique(tape.pick(items), minItems=tape.pick([0, 5, 50, 3000]), maxItems=tape.pick([100, 5000, 10**10]))


FAMILIES: dict[str, Callable[[Tape], Constraint]] = {
    "regex": lambda tape: mw.Regex(pattern(tape)),
    "pattern": patterned_string,
    "grammar": grammar,
    "uniqueItems": unique_array,
}
