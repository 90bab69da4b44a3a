"""The pooling routes beside the rest of the server: names, keys, the queue, turns and metrics."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pooling.harness import EMBEDDINGS, RERANK, ok, serving_pooled
from server.harness import error_of, wait_until
from support.encoders import letters
from support.metrics import metric

from maskwright.server.admission import Admission

pytestmark = pytest.mark.slow

BODY = {"input": "a", "query": "a", "documents": ["b"]}
LARGE = {"input": [letters(22)] * 100}
BATCHES = [21, 21, 21, 21, 16]
"""Those of `LARGE`."""


@pytest.fixture
def held(tokenizer, embedder):
    """A server whose batches each wait for one of its `permits`. Their sizes go to its `batches` first."""
    with serving_pooled(tokenizer, {"embed": embedder}, max_queued=101) as server, ThreadPoolExecutor() as threads:
        model, server.permits, server.batches = server.runtime.pooling.models["embed"], threading.Semaphore(0), []
        forward = model.forward

        def held_forward(request, batch):
            server.batches.append(len(batch))
            server.permits.acquire()
            return forward(request, batch)

        model.forward = held_forward
        server.send = lambda body: threads.submit(server.client.post, EMBEDDINGS, json=body)
        try:
            yield server
        finally:
            server.permits.release(100)


def queued(server):
    return metric(server.runtime, "maskwright:pooling_texts")


def test_the_models_are_listed_after_the_chat_model(server, embedder, reranker):
    cards = ok(server.client.get("/v1/models"))["data"]
    lengths = [("first", 1024), ("org/second", 1024), (embedder, 24), (reranker, 32)]
    assert [(card["id"], card["max_model_len"]) for card in cards] == lengths
    assert ok(server.client.get(f"/v1/models/{reranker}")) == cards[-1]
    assert {EMBEDDINGS, RERANK} < ok(server.client.get("/openapi.json"))["paths"].keys()


def test_a_route_takes_only_its_own_model(server, embedder, reranker):
    for route, name, own in [(EMBEDDINGS, "first", embedder), (RERANK, embedder, reranker)]:
        assert own in error_of(server.client.post(route, json=BODY | {"model": name}), 404)["message"]
    assert server.error(404, model=embedder)["code"] == "model_not_found"


def test_a_route_without_its_model_names_the_flag(held):
    assert "--reranker-model" in error_of(held.client.post(RERANK, json=BODY), 404)["message"]


def test_every_route_needs_the_key_and_keeps_to_the_body_limit(tokenizer, embedder, reranker):
    names, key = {"embed": embedder, "rerank": reranker}, {"x-api-key": "secret"}
    with serving_pooled(tokenizer, names, admission=Admission(["secret"], max_body_bytes=100)) as server:
        for route in (EMBEDDINGS, RERANK, "/v2/rerank", "/rerank"):
            error_of(server.client.post(route, json=BODY), 401)
            error_of(server.client.post(route, json=BODY | LARGE, headers=key), 413)
            ok(server.client.post(route, json=BODY, headers=key))


def test_a_full_queue_refuses_texts_and_generation_goes_on(held):
    large = held.send(LARGE)
    wait_until(lambda: held.batches)
    assert error_of(held.send({"input": ["a", "b"]}).result(), 429)["code"] == "server_busy"
    held.says("Hello world")
    assert [each["message"]["content"] for each in held.reply(n=2)["choices"]] == ["Hello world"] * 2
    held.permits.release(100)
    ok(large.result())
    ok(held.send(LARGE).result())


def test_room_comes_free_batch_by_batch(held):
    large = held.send(LARGE)
    held.permits.release()
    wait_until(lambda: len(held.batches) == 2)
    other = held.send({"input": ["a"] * 22})
    wait_until(lambda: queued(held) == 101)
    held.permits.release(100)
    ok(large.result()), ok(other.result())


def test_a_small_request_does_not_wait_for_the_end_of_a_large_one(held):
    large = held.send(LARGE)
    wait_until(lambda: held.batches)
    small = held.send({"input": "a"})
    wait_until(lambda: queued(held) == 101)
    held.permits.release(100)
    ok(large.result()), ok(small.result())
    assert held.batches.index(1) <= 2 and [size for size in held.batches if size > 1] == BATCHES


def test_large_requests_share_one_turn(held):
    large = [held.send({"input": LARGE["input"][:33]}) for _ in range(3)]
    wait_until(lambda: held.batches and queued(held) == 99)
    small = held.send({"input": "a"})
    wait_until(lambda: queued(held) == 100)
    held.permits.release(3)
    ok(small.result(timeout=60))
    held.permits.release(100)
    assert [len(ok(each.result())["data"]) for each in large] == [33] * 3


def test_a_disconnect_drops_the_batches_that_are_left(held):
    body = json.dumps(LARGE)
    with socket.create_connection(("127.0.0.1", held.client.base_url.port)) as connection:
        connection.sendall(
            f"POST {EMBEDDINGS} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_until(lambda: held.batches)
    wait_until(lambda: queued(held) == 0)
    held.permits.release(100)
    ok(held.send(LARGE).result())
    assert held.batches == BATCHES[:1] + BATCHES


def test_a_refusal_costs_no_forward_pass_and_keeps_no_room(held):
    held.permits.release(100)
    error_of(held.send({"input": [*LARGE["input"], letters(23)]}).result(), 400)
    assert (held.batches, queued(held)) == ([], 0)
    assert metric(held.runtime, "maskwright:errors_total", code="context_length_exceeded") == 1
    ok(held.send(LARGE).result())
    assert metric(held.runtime, "maskwright:pooling_tokens_total", task="embed") == 2400
    assert metric(held.runtime, "maskwright:pooling_request_seconds_count", task="embed") == 1


def test_nan_is_an_error_even_where_base64_would_hide_it(server, monkeypatch):
    monkeypatch.setattr(server.runtime.pooling.models["embed"], "forward", lambda *_: np.full((1, 4), np.nan))
    response = server.client.post(EMBEDDINGS, json={"input": "a", "encoding_format": "base64"})
    assert error_of(response, 500)["code"] == "non_finite_logits"
