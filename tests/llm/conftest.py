import pytest
from support.loading import load_instead
from support.models import MockModel, says

import maskwright as mw


@pytest.fixture
def model(monkeypatch, tokenizer, vocabulary):
    """A mock that is loaded whichever model is named."""
    model = MockModel(len(tokenizer), says(vocabulary, "Hello world"))
    load_instead(monkeypatch, model, tokenizer)
    return model


@pytest.fixture
def llm(model):
    with mw.LLM("mock") as llm:
        yield llm
