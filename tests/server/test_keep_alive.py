"""Which of the two timers closes a connection: the keep-alive timeout, or the timeout for a request's head."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

import pytest
import uvicorn

from maskwright.cli import listening
from maskwright.server import connection
from maskwright.server.admission import KEEP_ALIVE_TIMEOUT_S

GET = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"
SLOW = GET.replace(b"/ ", b"/slow ", 1)
POST_HEAD = b"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\n"
SHORT_S, NEVER_S = 1, 3600


async def app(scope, receive, send):
    """Answers without reading the body, as a 401 or a 413 does."""
    if scope["path"] == "/slow":
        await asyncio.sleep(1.2 * SHORT_S)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"4")]})
    await send({"type": "http.response.body", "body": b"done"})


@contextmanager
def serving(**settings):
    with listening.bind("127.0.0.1", 0) as listener:
        listener.listen()
        server = connection.http_server(app, **settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield listener.getsockname()
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture
def start(monkeypatch):
    """Starts a server with these timeouts, and returns a function that connects to it."""
    with ExitStack() as cleanup:

        def start(head_s, keep_alive_s):
            monkeypatch.setattr(connection, "_HEAD_TIMEOUT_S", head_s)
            address = cleanup.enter_context(serving(timeout_keep_alive=keep_alive_s))
            return lambda: cleanup.enter_context(socket.create_connection(address, timeout=30))

        yield start


def exchange(client, sent, responses=1):
    client.sendall(sent)
    received = b""
    while received.count(b"done") < responses:
        more = client.recv(1 << 16)
        assert more, "the connection was closed"
        received += more


def wait_until_closed(client):
    assert client.recv(1) == b""


def test_the_default_outlasts_the_idle_timeouts_of_proxies():
    assert connection.http_server(app).config.timeout_keep_alive == KEEP_ALIVE_TIMEOUT_S > 90


@pytest.mark.parametrize(("given", "expected"), [((), KEEP_ALIVE_TIMEOUT_S), ((7,), 7)])
def test_the_command_passes_the_timeout_on(monkeypatch, given, expected):
    found = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, _: found.append(server.config.timeout_keep_alive))
    listening.run(app, None, "info", 1, Future(), *given)
    assert found == [expected]


@pytest.mark.parametrize(("sent", "late"), [(GET, b""), (GET + GET, b""), (POST_HEAD, b"{}")])
def test_an_idle_connection_outlives_the_head_timeout(start, sent, late):
    connect = start(SHORT_S, NEVER_S)
    client = connect()
    exchange(client, sent, sent.count(b"Host"))
    client.sendall(late)
    wait_until_closed(connect())  # a later connection's head timer has fired, so an earlier one would have
    exchange(client, GET)


@pytest.mark.parametrize(("sent", "late"), [(GET, b""), (POST_HEAD, b"{}")])
def test_an_idle_connection_is_closed_at_the_keep_alive_timeout(start, sent, late):
    client = start(NEVER_S, SHORT_S)()
    exchange(client, sent)
    client.sendall(late)
    wait_until_closed(client)


@pytest.mark.parametrize("sent", [b"", GET[:-2]])
def test_a_new_connection_has_the_head_timeout_from_its_start(start, sent):
    client = start(SHORT_S, NEVER_S)()
    client.sendall(sent)
    wait_until_closed(client)


@pytest.mark.parametrize(
    ("sent", "late"),
    [(GET, b"G"), (GET + b"G", b""), (SLOW + b"G", b""), (POST_HEAD, b""), (POST_HEAD, b"{"), (POST_HEAD, b"{}G")],
)
def test_an_unfinished_request_after_a_response_has_the_head_timeout(start, sent, late):
    client = start(SHORT_S, NEVER_S)()
    exchange(client, sent)
    client.sendall(late)
    wait_until_closed(client)


def test_more_bytes_do_not_extend_the_head_timeout(start):
    client = start(SHORT_S, NEVER_S)()
    exchange(client, GET + b"GET /")
    client.settimeout(SHORT_S / 10)
    for _ in range(1000):
        try:
            client.sendall(b"a")
            return wait_until_closed(client)
        except TimeoutError:
            pass
        except ConnectionError:
            return None
    pytest.fail("the connection stayed open")


def test_a_pipelined_head_is_not_cut_by_the_keep_alive_timeout(start):
    connect = start(NEVER_S, SHORT_S)
    client, idle = connect(), connect()
    exchange(client, GET + GET[:1])
    exchange(idle, GET)
    wait_until_closed(idle)
    exchange(client, GET[1:])


def test_neither_timer_cuts_a_slow_response(start):
    exchange(start(SHORT_S, SHORT_S)(), SLOW + SLOW, responses=2)
