"""The front, over stand-ins for its links. Nothing here imports Ray."""

import asyncio
import json
import socket
import sys

import httpx
import pytest
from prometheus_client import CollectorRegistry, Counter, Histogram, make_asgi_app
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import Response

from maskwright.engine import EngineConfig, EngineStopped
from maskwright.server.replicas import ReplicaError, cluster, replicated
from maskwright.server.replicas.front import Front


class Link:
    load = 0

    def __init__(self, number, app, is_up=True):
        self.number, self.app, self.is_up = number, app, is_up

    async def exchange(self, scope, body, send):
        async def receive():
            return {"type": "http.request", "body": body}

        await self.app(scope, receive, send)


def ask(links, method, path, **request):
    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(Front(links)), base_url="http://front") as client:
            return await client.request(method, path, **request)

    return asyncio.run(run())


def test_health_needs_one_replica():
    down, up = Link(0, Response(status_code=418), is_up=False), Link(1, Response())
    assert ask([down, up], "GET", "/health").status_code == 200
    reply = ask([down], "GET", "/health")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "engine_stopped")


@pytest.mark.parametrize(("method", "passed"), [("POST", "body"), ("GET", "")])
def test_a_body_that_no_route_reads_is_not_held(method, passed):
    async def echo(scope, receive, send):
        await Response((await receive())["body"])(scope, receive, send)

    assert ask([Link(0, echo)], method, "/health", content=b"body").text == passed


def test_a_broken_stream_of_named_events_ends_with_a_named_error():
    async def dying(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": b"event: first\ndata: {}\n\n", "more_body": True})
        raise EngineStopped("lost")

    _, last, end = ask([Link(0, dying)], "POST", "/v1/responses").text.split("\n\n")
    event = json.loads(last.removeprefix("event: error\ndata: "))
    assert (event["type"], event["sequence_number"], end) == ("error", 1, "")
    assert event["code"] == event["error"]["code"] == "engine_stopped"


def test_metrics_are_those_of_every_replica():
    def measuring(amount):
        registry = CollectorRegistry()
        Counter("vllm:tokens", "Tokens.", ["kind"], registry=registry).labels("forced").inc(amount)
        Histogram("wait", "Waits.", buckets=[1], registry=registry).observe(amount)
        return make_asgi_app(registry)

    page = ask([Link(0, measuring(1)), Link(1, measuring(5))], "GET", "/metrics").text
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    found = {(each.name, *sorted(each.labels.values())): each.value for each in samples}
    assert (found["vllm:tokens_total", "0", "forced"], found["vllm:tokens_total", "1", "forced"]) == (1, 5)
    assert (found["wait_bucket", "0", "1.0"], found["wait_bucket", "1", "1.0"]) == (1, 0)
    assert page.count("# TYPE wait histogram") == 1


def test_a_refusal_of_metrics_is_passed_on():
    reply = ask([Link(number, Response("no", 401)) for number in range(2)], "GET", "/metrics")
    assert (reply.status_code, reply.text) == (401, "no")


def test_without_ray_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ReplicaError, match=r"maskwright\[ray\]"), replicated(None, EngineConfig(), 2):
        pass


def test_an_address_is_checked_before_ray_sees_it():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        with pytest.raises(ReplicaError, match="no Ray cluster answers"):
            cluster._check_listening(f"127.0.0.1:{port}")
        for address in (f"ray://127.0.0.1:{port}", "127.0.0.1", "127.0.0.1:99999", f":{port}"):
            with pytest.raises(ReplicaError, match="HOST:PORT"):
                cluster._check_listening(address)
