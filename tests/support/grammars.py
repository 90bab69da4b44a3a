"""Random context-free grammars, each written as GBNF and as Lark."""

LETTERS = "abé"
_TERMINALS = [  # as GBNF, as Lark
    *[(f'"{text}"', f'"{text}"') for text in ("a", "a", "b", "b", "é", "ab", "ba", "aab")],
    ("[ab]", '("a".."b")'),
    ("[^a]", "/[^a]/"),
    ("[a-z]", "/[a-z]/"),
    ("([^b]+)", "/[^b]+/"),
]
_COUNTS = [("*", "*"), ("+", "+"), ("?", "?"), ("{2}", "~2"), ("{0,2}", "~0..2")]


def random_grammar(rng):
    """Rules call one another freely, so many are left-recursive, ambiguous, nullable or cyclic."""
    names = [("root", "start"), ("x", "x"), ("y", "y"), ("z", "z")][: rng.randint(1, 4)]

    def item(depth):
        if depth and rng.random() < 0.15:
            atom = [f"({body})" for body in options(depth - 1)]
        else:
            atom = rng.choice(names if rng.random() < 0.4 else _TERMINALS)
        return _joined("", [atom, rng.choice(_COUNTS)]) if rng.random() < 0.2 else atom

    def options(depth):
        lengths = rng.choices([0, 1, 1, 2, 2, 2, 3], k=rng.randint(1, 3))
        return _joined(" | ", [_joined(" ", [item(depth) for _ in range(length)]) for length in lengths])

    return _joined("\n", [_joined("", [name, (" ::= ", ": "), options(1)]) for name in names])


def _joined(separator, pairs):
    return [separator.join(pair[side] for pair in pairs) for side in (0, 1)]
