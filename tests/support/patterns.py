"""Random regexes, and texts to try them on."""

import itertools

LETTERS = "abAk1 -\né😀"
PLAIN_ATOMS = [*"aaabbAk1-é😀.", r"\n", r"\ ", r"\d", r"\w", r"\s", r"\D", r"\W", r"\S", r"\x61", r"\-"]
PLAIN_ATOMS += ["[ab]", "[^a]", "[a-k]", r"[^\n1]", r"[\d-]", "[A-Zé]", "[à-😀]", "[^à-ÿ]", "ab", "[-a]"]
PYTHON_ATOMS = [*PLAIN_ATOMS, r"[^\W1]", r"[\s\S]", r"\141", r"\u00e9", r"\N{DIGIT ONE}", "[]a]", "a(?#c)", " "]
COUNTS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"]
ANCHORS = ["^", "$", r"\b", r"\B"]
LOOKS = ["(?=", "(?!", "(?<=", "(?<!"]
PYTHON_GROUPS = ["(", "(?:", "(?i:", "(?-i:", "(?s:", "(?m:", "(?x:", *LOOKS]


def random_pattern(rng, atoms=PLAIN_ATOMS, groups=("(", "(?:"), anchors=(), counts=COUNTS, depth=3):
    def inner():
        return random_pattern(rng, atoms, groups, anchors, counts, depth - 1)

    def piece():
        if anchors and rng.random() < 0.15:
            return rng.choice(anchors)
        group = rng.choice(groups) if depth and rng.random() < 0.35 else ""
        if group.startswith("(?<"):  # `re` wants a fixed width
            return f"{group}{''.join(rng.choices([*atoms, *anchors], k=rng.randint(1, 2)))})"
        atom = f"{group}{inner()})" if group else rng.choice(atoms)
        return atom + rng.choice(counts) if group not in LOOKS and rng.random() < 0.4 else atom

    options = rng.choice([1, 1, 1, 2, 3])
    return "|".join("".join(piece() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 3]))) for _ in range(options))


def random_python_pattern(rng):
    counts = [*COUNTS, "*?", "+?", "??", "{1,2}?", "{,2}", "{0,20}"]
    body = random_pattern(rng, PYTHON_ATOMS, PYTHON_GROUPS, [*ANCHORS, r"\A", r"\Z"], counts, rng.randint(1, 2))
    return rng.choice(["", "", "", "(?i)", "(?s)", "(?m)", "(?ims)"]) + body


def short_texts(letters, longest):
    return ["".join(text) for length in range(longest + 1) for text in itertools.product(letters, repeat=length)]


def mutated(text, rng, pieces=LETTERS):
    """`text` with one of `pieces` put in, or a character dropped or replaced."""
    at = rng.randint(0, len(text))
    return text[:at] + rng.choice(["", rng.choice(pieces), rng.choice(pieces)]) + text[at + rng.randint(0, 1) :]
