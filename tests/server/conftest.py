from contextlib import ExitStack
from functools import cache

import pytest
from server.harness import serving
from support.chat_models import family_tokenizer
from support.models import MockModel


@pytest.fixture(scope="module")
def running_server(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer) as server:
        yield server


@pytest.fixture
def server(running_server):
    """A server on a mock model with a context of 1,024 tokens, which says "Hello world" until told otherwise."""
    running_server.says("Hello world")
    return running_server


@pytest.fixture(scope="module")
def served():
    """Gives the server of a family."""
    with ExitStack() as servers:

        @cache
        def start(family):
            tokenizer = family_tokenizer(family)
            return servers.enter_context(serving(MockModel(len(tokenizer), context=2048), tokenizer))

        yield start
