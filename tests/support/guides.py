"""Drives native guides without a model."""

import random
import string
from functools import cache

import numpy as np

import maskwright as mw
from maskwright.guided import core
from maskwright.guided.compiler import lower
from maskwright.guided.compiler.limits import CORE_WORK

BYTES = mw.Vocabulary([*(bytes([byte]) for byte in range(256)), None], stop_ids=[256])
"""Token `b` is the byte `b`."""


def _wordy_vocabulary():
    rng = random.Random(0)
    alphabets = [string.ascii_lowercase] * 4 + ["abc", string.ascii_letters, string.digits, ' .,"\n', "aé鱼"]
    words = {
        rng.choice(["", "", " ", "A"]) + "".join(rng.choices(rng.choice(alphabets), k=rng.randint(2, 9))) + end
        for end in rng.choices(["", "", "", "", ".", " ", '",'], k=4000)
    }
    return mw.Vocabulary([*BYTES.tokens, *sorted(word.encode() for word in words)], BYTES.stop_ids)


WORDY = _wordy_vocabulary()
"""`BYTES` and some thousands of random words: enough for the shortcuts that only large subtrees of the trie take."""


@cache
def _backend(vocabulary):
    return mw.load_backend("native", vocabulary)


def compile_guide(constraint, vocabulary=BYTES):
    return _backend(vocabulary).compile(constraint)


def costly_guide():
    """`<`, then `!` or a word. On `WORDY`, only its second mask exceeds the store's low work limit."""
    store = core.Store(WORDY.tokens, list(WORDY.stop_ids), 1 << 28, 100_000)
    return core.Guide(store, lower(mw.Regex("<(!|[a-z]*[a-m][a-z]{8})"))[0], CORE_WORK)


def set_bits(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def allowed(matcher):
    return set_bits(matcher.mask())


def accepts(guide, text):
    """Whether the masks of a guide over `BYTES` let `text` through, and then the stop token."""
    matcher = guide.matcher()
    for token in [*(text.encode() if isinstance(text, str) else text), *BYTES.stop_ids]:
        is_set = bool(matcher.mask()[token >> 5] >> (token & 31) & 1)
        assert matcher.advance(token) == is_set
        if not is_set:
            return False
    return True


def random_text(guide, rng, vocabulary=BYTES, budget=60):
    """Takes up to `budget` random tokens from the masks, and then the guide's own way to finish."""
    matcher, tokens = guide.matcher(), []
    while len(tokens) < budget:
        options = allowed(matcher)
        assert options, f"an empty mask after {vocabulary.decode(tokens)!r}"
        finishing = matcher.finishing_tokens()[:1] or vocabulary.stop_ids
        token = finishing[0] if rng.random() < 0.15 else rng.choice(options)  # or strings would rarely end
        if token in vocabulary.stop_ids:
            break
        assert matcher.advance(token)
        tokens.append(token)
    for token in matcher.finishing_tokens():
        assert matcher.advance(token)
        tokens.append(token)
    assert matcher.is_complete
    return vocabulary.decode(tokens).decode()
