import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from doctor.mocks import AS_JSON, HI, sane_model
from server.harness import error_of, serving, wait_until
from support.metrics import metric

from maskwright.doctor.reference import Reference
from maskwright.engine import EngineConfig


@pytest.fixture(scope="module")
def server(tokenizer, vocabulary):
    with serving(sane_model(vocabulary), tokenizer, config=EngineConfig(model="its/own")) as server:
        yield server


@pytest.fixture
def loaded(monkeypatch, tokenizer, vocabulary):
    """The names of the references that were loaded."""
    names = []
    monkeypatch.setattr(
        Reference, "load", lambda config: names.append(config.model) or Reference(sane_model(vocabulary), tokenizer)
    )
    return names


def diagnose(server, body):
    return server.client.post("/v1/diagnose", json=body)


def test_the_reply_has_the_doctors_shape(server, loaded):
    reply = diagnose(server, AS_JSON | {"guided_options": {"whitespace": "any"}, "stream": True}).json()
    assert list(reply) == ["verdict", "summary", "fix", "backends", "evidence"]
    assert (reply["verdict"], reply["backends"][0], reply["evidence"][0]["outcome"]) == ("guide", "native", "blank")


def test_a_request_chooses_neither_the_server_nor_the_reference(server, loaded):
    assert (
        diagnose(server, HI | {"model": "org/second", "url": "nowhere", "reference": "other"}).json()["verdict"]
        == "healthy"
    )
    assert error_of(diagnose(server, HI | {"model": "./other"}), 404)["code"] == "model_not_found"
    assert loaded == ["its/own"]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "messages"),
        (HI | {"prompt": "Hi"}, "messages"),
        ({"prompt": ["a", "b"]}, "prompt"),
        ({"messages": []}, "messages"),
        (HI | {"temperature": -1}, "temperature"),
        (HI | {"chat_template": "mine.jinja"}, "chat_template"),
        (HI | {"guided_regex": "a", "guided_decoding_backend": "none"}, "guided_decoding_backend"),
    ],
)
def test_a_bad_request_is_a_400(server, loaded, body, param):
    assert error_of(diagnose(server, body), 400)["param"] == param
    assert loaded == []


def test_others_are_served_meanwhile(server, monkeypatch, tokenizer, vocabulary):
    started, may_go_on = threading.Event(), threading.Event()

    def load(config):
        started.set()
        may_go_on.wait(60)
        return Reference(sane_model(vocabulary), tokenizer)

    monkeypatch.setattr(Reference, "load", load)
    with ThreadPoolExecutor() as pool:
        diagnoses = [pool.submit(diagnose, server, HI) for _ in range(2)]
        assert started.wait(60) and server.text() == "Hello world"
        assert not any(diagnosis.done() for diagnosis in diagnoses)
        may_go_on.set()
        assert [diagnosis.result().json()["verdict"] for diagnosis in diagnoses] == ["healthy"] * 2


def test_a_reference_that_cannot_be_loaded_is_told_of(tokenizer, vocabulary, tmp_path):
    with serving(sane_model(vocabulary), tokenizer, config=EngineConfig(model=str(tmp_path))) as server:
        reply = diagnose(server, HI | {"max_tokens": 1}).json()
    assert reply["verdict"] == "budget"
    assert any("were not checked: cannot load" in each["finding"] for each in reply["evidence"])


def test_it_can_be_turned_off(tokenizer, vocabulary, loaded):
    with serving(sane_model(vocabulary), tokenizer, can_diagnose=False, config=EngineConfig(model="m")) as server:
        assert "--disable-diagnose" in error_of(diagnose(server, HI), 404)["message"] and loaded == []
        assert "/v1/diagnose" not in server.client.get("/openapi.json").json()["paths"]
        assert server.text() == "Hello world"


def test_a_nearly_full_server_neither_diagnoses_nor_loads_the_reference(tokenizer, vocabulary, loaded):
    with serving(sane_model(vocabulary), tokenizer, max_queued=4, config=EngineConfig(model="m")) as server:
        may_go_on = threading.Event()
        server.model.script = lambda tokens: {50: 50.0 * may_go_on.wait()}
        with ThreadPoolExecutor() as pool:
            pool.submit(server.reply, n=2, max_tokens=1)
            try:
                wait_until(lambda: server.engine.open_sequences == 2)
                assert error_of(diagnose(server, HI), 429)["code"] == "server_busy" and loaded == []
            finally:
                may_go_on.set()


def test_experiments_do_not_count_as_requests(tokenizer, vocabulary):
    with serving(sane_model(vocabulary), tokenizer) as server:
        assert diagnose(server, HI).json()["verdict"] == "healthy"
        for name in ("request_success_total", "generation_tokens_total", "e2e_request_latency_seconds_count"):
            assert metric(server.runtime, f"vllm:{name}") == 0
