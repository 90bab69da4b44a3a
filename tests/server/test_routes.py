"""One request for each route, and what only HTTP can show of admission, counting and release."""

import asyncio
import gc
import json
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from itertools import islice

import pytest
from runtime.scripted import scripted_runtime
from server.harness import CHAT, HI, TEXT, serving, wait_until
from support.metrics import metric
from support.models import MockModel

from maskwright.doctor import local
from maskwright.runtime import Task, Text
from maskwright.server.app import create_app

RESPONSES = "/v1/responses"
GENERATING = {CHAT: {"messages": HI}, TEXT: {"prompt": "Say:"}, RESPONSES: {"input": "Hi"}}
ROUTES = {
    **{route: (body | {"temperature": 0}, "Hello world") for route, body in GENERATING.items()},
    "/v1/messages": ({"messages": HI, "max_tokens": 8, "temperature": 0}, "Hello world"),
    "/v1/messages/count_tokens": ({"messages": HI}, '"input_tokens"'),
    "/v1/diagnose": ({"messages": HI, "temperature": 0}, '"verdict"'),
    "/tokenize": ({"prompt": "Hello"}, '"count":1,'),
    "/detokenize": ({"tokens": [1]}, "<|im_start|>"),
    "/v1/models": (None, "org/second"),
    "/v1/models/{name}": (None, '"max_model_len":1024'),
    "/": (None, "Diagnose"),
    "/health": (None, ""),
    "/version": (None, '"version"'),
    "/metrics": (None, "vllm:num_requests_running"),
}


def test_every_route_answers(server, monkeypatch):
    monkeypatch.setattr(local, "installed_backends", lambda: ["native"])  # the others take seconds to load
    assert server.client.get("/openapi.json").json()["paths"].keys() == ROUTES.keys()
    for route, (body, expected) in ROUTES.items():
        response = server.client.request("POST" if body else "GET", route.format(name="first"), json=body)
        assert response.status_code == 200 and expected in response.text, route


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", GENERATING)
def test_a_failure_counts_once_as_an_error_and_not_as_a_success(server, route, stream):
    def counts():
        return metric(server.runtime, "maskwright:errors_total"), metric(server.runtime, "vllm:request_success_total")

    server.model.script = lambda tokens: {5: float("nan")}
    errors, successes = counts()
    assert "non_finite_logits" in server.client.post(route, json=GENERATING[route] | {"stream": stream}).text
    assert counts() == (errors + 1, successes)


def test_a_burst_of_streams_stops_at_the_queue_limit(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer, max_queued=4) as server, ThreadPoolExecutor(16) as threads:
        may_go_on = threading.Event()
        server.model.script = lambda tokens: {50: 50.0 * may_go_on.wait()}
        replies = [threads.submit(server.post, stream=True, prompt=["a", "b"], max_tokens=1) for _ in range(16)]
        try:
            assert [reply.result().status_code for reply in islice(as_completed(replies, 60), 14)] == [429] * 14
        finally:
            may_go_on.set()
        assert sum(reply.result().status_code == 200 for reply in replies) == 2


def open_stream(runtime, route, send):
    """The ASGI call of a client that asks for a stream, and never disconnects."""
    incoming = [{"type": "http.request", "body": json.dumps(GENERATING[route] | {"stream": True}).encode()}]

    async def receive():
        return incoming.pop() if incoming else await asyncio.Future()

    scope = {"type": "http", "method": "POST", "path": route, "headers": [], "query_string": b""}
    return create_app(runtime, ["m"])(scope, receive, send)


@pytest.mark.parametrize("route", GENERATING)
def test_a_stream_that_fails_before_its_first_event_is_released(tokenizer, route):
    runtime, engine = scripted_runtime(tokenizer)

    async def send(message):
        raise ConnectionResetError

    with closing(runtime), pytest.raises(ConnectionResetError):
        asyncio.run(open_stream(runtime, route, send))
    assert (len(engine.requests), engine.open, runtime.limiter.queued_seqs) == (1, set(), 0)


@pytest.mark.parametrize("turns", range(12))
def test_a_stream_is_released_wherever_its_asgi_call_is_cancelled(tokenizer, turns):
    """It is cancelled so many turns of the event loop after the submit."""
    runtime, engine = scripted_runtime(tokenizer)

    async def cancel():
        submitted, loop = asyncio.Event(), asyncio.get_running_loop()
        engine.on_submit = lambda place: loop.call_soon_threadsafe(submitted.set)
        call = asyncio.create_task(open_stream(runtime, CHAT, lambda message: asyncio.sleep(0)))
        await submitted.wait()
        time.sleep(0.01)  # lets the executor hand over its result, so that the turns count from there
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    with closing(runtime):
        asyncio.run(cancel())
    assert (len(engine.requests), engine.open, runtime.limiter.queued_seqs) == (1, set(), 0)


def test_a_finished_request_is_freed_without_the_garbage_collector(server):
    gc.disable()
    try:
        with server.runtime.start([Task(Text("Say:"), sampling={"n": 2, "max_tokens": 3})]) as generation:
            assert sum(delta.finish is not None for delta in generation) == 2
        alive = weakref.ref(generation)
        del generation
        wait_until(lambda: alive() is None)
    finally:
        gc.enable()
