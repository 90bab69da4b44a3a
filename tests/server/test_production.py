"""Keys, limits and metrics."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from server.harness import error_of, serving, wait_until
from support.models import MockModel

from maskwright.guided.backends.worker import Workers
from maskwright.server.admission import Admission

OPEN_ROUTES = {"/", "/health", "/version", "/metrics"}


def costly(size, serial=0):
    return {"type": "object", "oneOf": [{"required": [f"k{serial}-{number}"]} for number in range(size)]}


def test_a_key_guards_every_route_that_does_work(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer, admission=Admission(["one", "twö"])) as server:
        paths = server.client.get("/openapi.json").json()["paths"]
        assert {"/v1/diagnose", "/tokenize", "/v1/responses", *OPEN_ROUTES} < paths.keys()
        for path, operations in paths.items():
            [method] = operations
            for header in (b"", b"Bearer", b"Bearer on", b"Bearer one two", b"Basic one", b"one", b"Bearer \xff"):
                response = server.client.request(method, path, headers={"Authorization": header})
                assert response.status_code == (200 if path in OPEN_ROUTES else 401), (path, header)
            for header in (b"Bearer one", "bearer twö".encode()):
                assert server.client.request(method, path, headers={"Authorization": header}).status_code != 401
        assert server.error(401)["code"] == "invalid_api_key"


@pytest.mark.parametrize("announced", [True, False])
def test_a_body_past_the_limit_is_a_413(server, announced):
    body = json.dumps({"prompt": "a" * Admission.max_body_bytes}).encode()
    response = server.client.post("/v1/completions", content=body if announced else iter([body]))
    assert error_of(response, 413)["code"] == "body_too_large"
    assert server.text() == "Hello world"


@pytest.mark.parametrize(
    ("fields", "status", "reason"),
    [
        ({"stop": ["a"] * 257}, 400, "at most 256"),
        ({"stop": "a" * 1025}, 400, "at most 1024"),
        ({"stop_token_ids": [1] * 257}, 400, "at most 256"),
        ({"prompt": [1] * 1_000_001}, 413, "1,000,000 values"),
        ({"prompt": "a" * 4_000_001}, 400, "4,000,000"),
        ({"guided_regex": "a" * 100_001}, 400, "100,000"),
        ({"guided_choice": ["a" * 600_000, "b" * 600_000]}, 400, "1,000,000"),
    ],
    ids=range(7),
)
def test_limits_on_fields(server, fields, status, reason):
    assert reason in server.error(status, **fields)["message"]


@pytest.mark.parametrize("limit", [{"admission": Admission(max_open_requests=1)}, {"max_queued": 2}])
def test_a_full_server_says_when_to_come_back(tokenizer, limit):
    with serving(MockModel(len(tokenizer)), tokenizer, **limit) as server, ThreadPoolExecutor() as threads:
        may_go_on = threading.Event()
        server.model.script = lambda tokens: {50: 50.0 * may_go_on.wait()}
        first = threads.submit(server.reply, n=3, max_tokens=2)
        try:
            wait_until(lambda: server.engine.open_sequences == 3)
            response = server.post(stream=True)
            assert server.client.get("/health").status_code == 200
        finally:
            may_go_on.set()
        assert error_of(response, 429)["code"] == "server_busy" and int(response.headers["Retry-After"]) > 0
        assert len(first.result()["choices"]) == 3
        wait_until(lambda: server.post(max_tokens=2).status_code == 200)


def test_costly_constraints_are_compiled_elsewhere_and_never_crowd_out_cheap_ones(tokenizer, monkeypatch):
    may_build, builds, build = threading.Event(), [], Workers.build
    monkeypatch.setattr(Workers, "build", lambda *given: builds.append(may_build.wait()) or build(*given))
    with serving(MockModel(len(tokenizer)), tokenizer, max_queued=100) as server, ThreadPoolExecutor() as threads:
        within = threads.submit(server.text, guided_json=costly(30), max_tokens=30)
        beyond = threads.submit(server.error, guided_json=costly(500))
        try:
            wait_until(lambda: len(server.runtime.guides.backend("native")._waiting) == 2)
            assert server.error(429, guided_json=costly(30, serial=1))["code"] == "server_busy"
            assert server.text(guided_json={"const": 7, "type": "integer"}) == "7"
        finally:
            may_build.set()
        assert any(key.startswith("k0-") for key in json.loads(within.result()))
        assert "more work than the limit" in beyond.result()["message"] and len(builds) == 2


def test_metrics_count_what_happened(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer) as server:
        server.says("Hello world")
        usages = [server.reply(guided_choice=["status delivered"])["usage"] for _ in range(2)]
        usages.append(server.reply(max_tokens=5000, n=2)["usage"])
        server.error(guided_regex="(")
        families = text_string_to_metric_families(server.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())

    assert {sample.labels["model_name"] for sample in samples} == {"first"}
    assert total("vllm:prompt_tokens_total") == sum(usage["prompt_tokens"] for usage in usages)
    assert total("vllm:generation_tokens_total") == sum(usage["completion_tokens"] for usage in usages)
    assert total("vllm:request_success_total", finished_reason="stop") == 4
    assert total("vllm:time_to_first_token_seconds_count") == total("vllm:e2e_request_latency_seconds_count") == 4
    assert total("maskwright:forced_tokens_total") == 2 * usages[0]["completion_tokens"]
    assert (total("maskwright:guide_cache_queries_total"), total("maskwright:guide_cache_hits_total")) == (3, 1)
    assert total("maskwright:compile_seconds_count", backend="native") == 2
    assert total("maskwright:warnings_total", code="max_tokens_reduced") == 2
    assert total("maskwright:errors_total", code="invalid_constraint") == 1
    assert total("maskwright:mask_seconds_count") > 0
