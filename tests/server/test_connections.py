"""Clients that are slow to ask or to read."""

import json
import socket

import pytest
from server.harness import CHAT, HI, wait_until

from maskwright.cli import listening
from maskwright.server import connection, middleware

HEALTH = b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n"
LARGE = {"messages": HI, "n": 8, "max_tokens": 200, "logprobs": True, "top_logprobs": 20}


def connect(port):
    """With the least room that the system allows for what has not been read."""
    client = socket.socket()
    client.settimeout(60)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.connect(("127.0.0.1", port))
    return client


def stalled_stream(server):
    client, body = connect(server.client.base_url.port), json.dumps({**LARGE, "stream": True})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: {len(body)}"
    client.sendall(f"{head}\r\n\r\n{body}".encode())
    return client


def read_to_the_end(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


@pytest.mark.parametrize("sent", [b"", HEALTH[:-5], HEALTH + b"G"])
def test_a_connection_that_brings_no_request_is_closed(server, monkeypatch, sent):
    monkeypatch.setattr(connection, "_HEAD_TIMEOUT_S", 0.2)
    with connect(server.client.base_url.port) as client:
        client.sendall(sent)
        assert read_to_the_end(client).count(b"200 OK") == sent.count(HEALTH)


def test_a_body_has_its_own_time_and_is_then_given_up(server, monkeypatch):
    monkeypatch.setattr(connection, "_HEAD_TIMEOUT_S", 0.2)
    monkeypatch.setattr(middleware, "_BODY_TIMEOUT_S", 0.5)
    with connect(server.client.base_url.port) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n{{".encode())
        assert client.recv(12).endswith(b"408")


def test_a_client_that_does_not_read_holds_nobody_up(server):
    server.prefers("a")
    before = server.model.passes
    with stalled_stream(server):
        wait_until(lambda: server.model.passes >= before + 1600 and server.engine.open_sequences == 0)
        assert server.text(max_tokens=2) == "aa"


def test_a_stream_that_is_not_read_is_ended_before_it_piles_up(server, monkeypatch):
    monkeypatch.setattr(server.runtime.limiter, "max_unread", 2000)
    server.prefers("a")
    before = server.model.passes
    with stalled_stream(server) as client:
        wait_until(lambda: server.model.passes > before and server.engine.open_sequences == 0)
        assert server.model.passes < before + 1600
        assert b'"reader_too_slow"' in read_to_the_end(client)


def test_a_reply_that_is_too_large_to_hold_is_refused_with_advice(server, monkeypatch):
    monkeypatch.setattr(server.runtime.limiter, "max_unread", 2000)
    server.prefers("a")
    error = server.error(**LARGE)
    assert (error["code"], error["param"]) == ("reply_too_large", "logprobs") and "stream it" in error["message"]
    wait_until(lambda: server.engine.open_sequences == 0)
    assert len(server.text(max_tokens=90, logprobs=True, top_logprobs=20)) == 90


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
def test_a_client_that_takes_nothing_is_dropped(monkeypatch):
    monkeypatch.setattr(listening, "_UNREAD_TIMEOUT_S", 0.3)
    with listening.bind("127.0.0.1", 0) as listener:
        listener.listen()
        with connect(listener.getsockname()[1]), listener.accept()[0] as served:
            served.settimeout(60)
            with pytest.raises(OSError, match="Connection timed out"):
                served.sendall(bytes(64 << 20))
