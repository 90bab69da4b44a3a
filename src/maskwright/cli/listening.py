"""Binds the listening socket and runs the HTTP server on it."""

import logging
import os
import resource
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING

from maskwright.cli.errors import CommandError
from maskwright.server.admission import KEEP_ALIVE_TIMEOUT_S

if TYPE_CHECKING:
    from starlette.types import ASGIApp

logger = logging.getLogger(__name__)

_UNREAD_TIMEOUT_S = 60.0
"""A client that reads nothing for this long is disconnected, and its pending response is dropped."""
_LINGER_S = 5.0
"""How long `/health` and new requests are told that the engine has died, before the server exits."""


def bind(host: str, port: int) -> socket.socket:
    """Binds the port before the model loads, which may take minutes. Until `listen`, clients are refused."""
    # asyncio sets TCP_NODELAY only if the protocol is explicit. Nagle's algorithm would delay replies by 40 ms.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # accepted connections inherit it
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * _UNREAD_TIMEOUT_S))
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise _cannot_listen(host, port, error) from None
    return listener


def listen(listener: socket.socket, host: str, port: int) -> None:
    try:
        listener.listen()
    except OSError as error:  # another server bound the port too while this one was loading
        raise _cannot_listen(host, port, error) from None
    logger.info("serving on http://%s:%d/v1", f"[{host}]" if ":" in host else host, listener.getsockname()[1])


def run(
    app: "ASGIApp",
    listener: socket.socket,
    log_level: str,
    drain_s: int,
    lost: Future[str],
    keep_alive_s: int = KEEP_ALIVE_TIMEOUT_S,
) -> None:
    """Serves until a signal arrives or `lost` resolves with a reason. Open requests then have `drain_s` to finish."""
    from maskwright.server.connection import http_server

    _allow_many_connections()
    server = http_server(app, log_level=log_level, timeout_graceful_shutdown=drain_s, timeout_keep_alive=keep_alive_s)

    def end(_: Future[str]) -> None:
        _later(_LINGER_S, setattr, server, "should_exit", True)
        # A GPU collective can hang on a dead rank, which would block a graceful exit.
        _later(_LINGER_S + drain_s + 10, os._exit, 1)

    lost.add_done_callback(end)
    server.run([listener])
    if lost.done():
        raise CommandError(f"the server has ended, because {lost.result()}", status=1)


def _later(delay_s: float, action: Callable[..., object], *arguments: object) -> None:
    timer = threading.Timer(delay_s, action, arguments)
    timer.daemon = True
    timer.start()


def _allow_many_connections() -> None:
    """Raises the soft limit on file descriptors. The usual 1,024 would run out before requests get a 429."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))


def _cannot_listen(host: str, port: int, error: OSError) -> CommandError:
    return CommandError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port", status=1)
