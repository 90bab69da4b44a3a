from functools import cache

import pytest

import maskwright as mw
from maskwright.guided.backends import BACKENDS


@pytest.fixture(scope="session")
def words(tokenizer):
    """The tiny tokenizer's vocabulary, with two stop tokens, a token spelt twice, and padding."""
    tokens = mw.Vocabulary.from_tokenizer(tokenizer).tokens
    return mw.Vocabulary([*tokens, "é".encode(), b"a", b'", "', b"\ta", *[None] * 40], stop_ids=[0, 2])


@pytest.fixture(scope="session")
def load(words):
    return cache(lambda name: mw.load_backend(name, words))


@pytest.fixture(params=BACKENDS)
def name(request):
    return request.param


@pytest.fixture
def backend(name, load):
    return load(name)
