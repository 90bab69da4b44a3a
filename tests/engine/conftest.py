import pytest
from support.engines import MockEngine
from support.tokenizers import sentencepiece_tokenizer


@pytest.fixture
def engine(tokenizer, vocabulary):
    with MockEngine(tokenizer, vocabulary) as engine:
        yield engine


@pytest.fixture
def sentencepiece_engine():
    with MockEngine(sentencepiece_tokenizer()) as engine:
        yield engine
