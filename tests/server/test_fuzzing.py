"""Bodies that schemathesis draws from our OpenAPI document. FUZZ_EXAMPLES and FUZZ_SEED make a longer campaign."""

import json
import os
from collections import Counter

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies as st
from server.chatting import record, tool
from server.harness import CHAT, HI, TEXT

from maskwright.doctor import local

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 12)), int(os.environ.get("FUZZ_SEED", 0))
SHORT_CHAT = {"messages": HI, "max_tokens": 6}
SOUND_BODIES = {
    CHAT: [SHORT_CHAT, SHORT_CHAT | {"tools": [tool("f", record(a={"type": "string"}))], "stream": True}],
    TEXT: [{"prompt": "Say:", "max_tokens": 6}, {"prompt": ["a", "b"], "guided_choice": ["c", "d"], "stream": True}],
    "/v1/responses": [{"input": "Hi", "max_output_tokens": 6, "stream": stream} for stream in (False, True)],
    "/v1/messages": [SHORT_CHAT, SHORT_CHAT | {"tools": [{"name": "f", "input_schema": {}}], "stream": True}],
    "/v1/messages/count_tokens": [{"messages": HI}],
    "/v1/diagnose": [{"messages": HI, "temperature": 0}],
    "/tokenize": [{"prompt": "Hi"}, {"messages": HI}],
    "/detokenize": [{"tokens": [50]}],
}


@pytest.fixture(scope="module")
def api(served):
    server = served("qwen")
    server.says("Hello world")
    return server, schemathesis.openapi.from_dict(server.client.get("/openapi.json").json())


def variants(drawn, sound):
    """A drawn body seldom gets past its first bad field, so each field is also tried alone in a sound body."""
    yield drawn
    if isinstance(drawn, dict):
        yield from (sound | {name: value} for name, value in drawn.items())


def test_every_route_with_a_body_is_fuzzed(api):
    assert {path for path, methods in api[1].raw_schema["paths"].items() if "post" in methods} == SOUND_BODIES.keys()


@pytest.mark.parametrize("route", SOUND_BODIES)
def test_no_drawn_body_is_a_server_error(api, route, monkeypatch):
    monkeypatch.setattr(local, "installed_backends", lambda: ["native"])  # the others take seconds to load
    server, document = api
    statuses = Counter()
    cases = st.one_of(document[route]["POST"].as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
    quick = {"phases": ["generate"], "deadline": None, "suppress_health_check": list(hypothesis.HealthCheck)}

    @hypothesis.seed(SEED)
    @hypothesis.settings(max_examples=EXAMPLES, database=None, **quick)
    @hypothesis.given(cases, st.sampled_from(SOUND_BODIES[route]))
    def send(case, sound):
        for body in variants(case.body, sound):
            content = body if isinstance(body, bytes) else json.dumps(body, default=repr)
            response = server.client.post(route, content=content)
            statuses[response.status_code] += 1
            assert response.status_code < 500 and "server_error" not in response.text, body

    send()
    assert statuses[200] > statuses.total() / 5, statuses
