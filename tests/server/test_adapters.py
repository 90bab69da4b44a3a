"""Which LoRA adapter reaches the engine. What the engine does with it is tested with the engine."""

import json
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from runtime.scripted import scripted_runtime
from server.harness import CHAT, HI, TEXT, error_of

import maskwright as mw
from maskwright.cli import main
from maskwright.engine import EngineConfig, InvalidParameter, Logprob
from maskwright.runtime import Runtime
from maskwright.server.app import create_app

ADAPTERS = {"sql": "/private/sql", "org/law": "org/law-lora"}


@pytest.fixture
def engine(tokenizer, monkeypatch):
    """It answers "yes", and runs whichever model is loaded."""
    runtime, engine = scripted_runtime(tokenizer)
    logprobs = tuple(Logprob(token, b"yes", -1.0) for token in runtime.vocabulary.encode("yes"))
    engine.on_submit = lambda place: engine.finish(place, "yes", complete=True, logprobs=logprobs)

    def load(config, **settings):
        runtime.info = replace(runtime.info, config=config)
        return runtime

    monkeypatch.setattr(Runtime, "load", load)
    yield engine
    runtime.close()


@pytest.fixture
def client(engine):
    with TestClient(create_app(Runtime.load(EngineConfig("base", lora_modules=ADAPTERS)), ["base", "alias"])) as client:
        yield client


@pytest.mark.parametrize(
    ("route", "body"), [(CHAT, {"messages": HI}), (TEXT, {"prompt": "Hi"}), ("/v1/responses", {"input": "Hi"})]
)
def test_a_request_picks_an_adapter_by_model(client, engine, route, body):
    names = [client.post(route, json={**body, "model": name}).json()["model"] for name in ("sql", "alias", None)]
    assert names == ["sql", "base", "base"]
    assert '"model":"org/law"' in client.post(route, json={**body, "model": "org/law", "stream": True}).text
    assert [request.adapter for request in engine.requests] == ["sql", None, None, "org/law"]
    assert error_of(client.post(route, json={**body, "model": "SQL"}), 404)["message"].endswith("alias, sql, org/law")


def test_models_lists_adapters_without_their_paths(client):
    listing = client.get("/v1/models")
    parents = {card["id"]: card["parent"] for card in listing.json()["data"]}
    assert parents == {"base": None, "alias": None, "sql": "base", "org/law": "base"} and "private" not in listing.text
    assert client.get("/v1/models/org/law").json()["parent"] == "base"
    assert client.post("/tokenize", json={"model": "sql", "prompt": "Hi"}).status_code == 200


def test_options_are_scored_with_the_adapter(client, engine):
    body = {"model": "sql", "messages": HI, "guided_choice": ["yes", "no"], "guided_options": {"probabilities": True}}
    assert client.post(CHAT, json=body).status_code == 200
    assert [request.adapter for request in engine.requests] == ["sql"] * 3


def test_the_doctor_runs_the_adapter_and_does_not_hold_it_against_the_base_model(client, engine):
    body = {"model": "sql", "messages": HI, "temperature": 0}
    for diagnosis in (
        client.post("/v1/diagnose", json=body).json(),
        vars(mw.diagnose(body, "base", lora_modules=ADAPTERS)),
    ):
        assert "the reference has no LoRA adapters" in str(diagnosis)
    assert {request.adapter for request in engine.requests} == {"sql"}


def test_the_library_takes_an_adapter_with_each_call(engine, tmp_path):
    with mw.LLM("base", lora_modules={"sql": tmp_path}) as llm:
        llm.chat(HI, adapter="sql"), llm.generate(["a", "b"], adapter="sql"), llm.chat(HI)
        with pytest.raises(InvalidParameter, match="no LoRA adapter 'law'; loaded: sql"):
            llm.chat(HI, adapter="law")
    assert [request.adapter for request in engine.requests] == ["sql", "sql", "sql", None]


def test_a_batch_names_adapters_and_resumes_only_with_the_same(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [{"custom_id": name, "url": CHAT, "body": {"model": name, "messages": HI}} for name in ("sql", "base")]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))

    def run(module):
        with pytest.raises(SystemExit) as caught:
            main(["run-batch", "--model", "base", "--lora-modules", module, "-i", "in", "-o", "out"])
        return caught.value.code

    assert run("sql=a") == 0
    results = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [result["response"]["body"]["model"] for result in results] == ["sql", "base"]
    assert {request.adapter for request in engine.requests} == {"sql", None}
    assert (run("sql=a"), run("sql=b")) == (0, 2)
