import pytest
from doctor.mocks import sane_model
from server.harness import serving

from maskwright.doctor.reference import Reference


@pytest.fixture(scope="module")
def running_server(tokenizer, vocabulary):
    with serving(sane_model(vocabulary), tokenizer) as server:
        yield server


@pytest.fixture
def server(running_server, vocabulary):
    running_server.model.script = sane_model(vocabulary).script
    return running_server


@pytest.fixture
def reference(tokenizer, vocabulary):
    return Reference(sane_model(vocabulary), tokenizer)
