"""Hang-ups, slow compiles and faulty guides each stay with the request that brought them."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from server.chatting import record
from server.harness import CHAT, HI, codes_of, error_of, serving, text_of, wait_until
from support.models import MockModel

from maskwright import Choice, Regex
from maskwright.guided.backends.native import NativeBackend


@pytest.fixture
def gate(server):
    """Makes the model say "a" for ever, but only one token for each release of this semaphore."""
    gate, a = threading.Semaphore(0), server.runtime.vocabulary.tokens.index(b"a")
    server.model.script = lambda tokens: {a: 50.0 * gate.acquire()}
    yield gate
    gate.release(100_000)
    wait_until(lambda: server.engine.open_sequences == 0)


@pytest.fixture
def compile_with(monkeypatch):
    """Replaces the backend's `compile` with a function of the real one and the constraint."""
    real = NativeBackend.compile

    def replace(function):
        monkeypatch.setattr(NativeBackend, "compile", lambda self, asked: function(lambda c: real(self, c), asked))

    return replace


def send(server, **fields):
    """A connection that has sent a chat request, and reads nothing."""
    body = json.dumps({"messages": HI, "temperature": 0, **fields})
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port))
    connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_sequences(server, gate, stream):
    engine, before = server.engine, server.model.passes
    with send(server, stream=stream, n=2):
        wait_until(lambda: engine.open_sequences == 2)
    # Each look lets one token out and takes a turn of the server's loop, so the hang-up has long been seen by 500.
    wait_until(lambda: gate.release() or (server.client.get("/health") and engine.open_sequences == 0))
    assert server.model.passes - before < 500


def test_bad_requests_and_a_hang_up_do_not_harm_a_stream(server, gate):
    with ThreadPoolExecutor() as threads:
        stream = threads.submit(server.events, guided_regex="[ab]{30}")
        wait_until(lambda: server.engine.open_sequences == 1)
        try:
            for schema in ({"type": "strnig"}, {"$ref": "#/missing"}, {"type": "string", "pattern": "(a"}):
                server.error(guided_json=schema)
            with send(server, guided_regex="[ac]{900}"):
                wait_until(lambda: server.engine.open_sequences == 2)
        finally:
            gate.release(100_000)
        assert "".join(text_of(event["choices"][0]) for event in stream.result()) == "a" * 30


def test_ten_requests_keep_to_their_constraints_while_another_hangs_up(server, gate):
    sizes = range(8, 16)
    guided = [{"guided_json": record(**{f"k{size}": {"type": "string", "maxLength": size}})} for size in sizes]
    engine = server.engine
    with ThreadPoolExecutor(10) as threads:
        try:
            with send(server, guided_regex="[ac]{900}"):
                wait_until(lambda: engine.open_sequences == 1)
                texts = threads.map(
                    lambda fields: server.text(**fields), [*guided, {"max_tokens": 5}, {"max_tokens": 9}]
                )
                wait_until(lambda: engine.open_sequences == 11)
                gate.release(25)
        finally:
            gate.release(100_000)
        assert list(texts) == [*(json.dumps({f"k{size}": "a" * size}) for size in sizes), "a" * 5, "a" * 9]


def test_a_slow_compile_runs_once_and_blocks_nobody(server, compile_with):
    started, finish = [], threading.Event()

    def slowly(real, asked):
        if isinstance(asked, Regex):
            started.append(asked)
            finish.wait()
        return real(asked)

    compile_with(slowly)
    with ThreadPoolExecutor(30) as threads:
        try:
            with send(server, guided_regex="slow"):  # the client that starts the compile does not stay for it
                wait_until(lambda: started)
            waiting = [threads.submit(server.text, guided_regex="slow") for _ in range(30)]
            assert server.text(guided_choice=["quick"]) == "quick"
        finally:
            finish.set()
        assert {future.result() for future in waiting} == {"slow"}
    assert len(started) == 1


def test_a_text_that_fails_the_final_check_is_an_error(server, compile_with):
    compile_with(lambda real, asked: real(Choice(['{"age": "old"}'])))
    schema = {"properties": {"age": {"type": "integer"}}}
    error = server.error(500, guided_json=schema)
    assert error["code"] == "failed_validation" and "$.age" in error["message"]
    *chunks, last = server.events(guided_json=schema)
    assert last == {"error": error} and not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


def test_a_check_that_cannot_run_is_a_warning(server, compile_with):
    compile_with(lambda real, asked: real(Choice(["b"])))
    choice = server.choice(guided_regex="((a{1000}){1000}){1000}|b")
    assert (text_of(choice), codes_of(choice)) == ("b", ["validation_skipped"])


def test_an_empty_mask_fails_that_request(server, compile_with):
    nothing = np.zeros((server.runtime.vocabulary.size + 31) // 32, np.int32)
    matcher = SimpleNamespace(mask=lambda: nothing, advance=lambda token: False, is_complete=False)
    compile_with(lambda real, asked: SimpleNamespace(matcher=lambda: matcher))
    assert server.error(500, guided_regex="stuck")["code"] == "empty_mask"
    assert server.text() == "Hello world"


def test_a_backend_that_crashes_fails_closed_and_is_tried_again(server, compile_with):
    compile_with(lambda real, asked: 1 / 0)
    assert server.error(500, guided_regex="again")["code"] == "internal_error"
    compile_with(lambda real, asked: real(asked))
    assert server.text(guided_regex="again") == "again"


def test_a_narrowed_constraint_is_reported(server, compile_with):
    compile_with(lambda real, asked: SimpleNamespace(matcher=real(asked).matcher, notes=["only some (at /a)"]))
    warnings = server.choice(guided_regex="narrow")["diagnostics"]["warnings"]
    assert warnings == [{"code": "constraint_narrowed", "message": "only some (at /a)"}]


def test_the_cache_counts_what_a_guide_grew_to_during_its_request(server, compile_with):
    class Growing:
        nbytes = 0

        def __init__(self, guide):
            self.guide = guide

        def matcher(self):
            self.nbytes = 5_000_000
            return self.guide.matcher()

    compile_with(lambda real, asked: Growing(real(asked)))
    before = server.runtime.guides.nbytes
    server.text(guided_regex="grows")
    assert server.runtime.guides.nbytes - before >= 5_000_000


def test_a_stopped_engine_is_a_503(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer) as server:
        assert server.client.get("/health").status_code == 200
        server.engine.shutdown()
        assert error_of(server.client.get("/health"), 503)["code"] == server.error(503)["code"] == "engine_stopped"


def test_a_lost_compile_is_a_503_and_is_tried_again(server, lost_compiles):
    lost_compiles += [Regex("lost").key] * 2
    for stream in (False, True):
        error = server.error(503, guided_regex="lost", stream=stream)
        assert (error["code"], error["type"]) == ("compiler_unavailable", "server_error")
    assert server.text(guided_regex="lost") == "lost"
