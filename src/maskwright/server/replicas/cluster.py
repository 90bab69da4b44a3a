"""Starts a local Ray that makes no outside connections, or joins an existing cluster."""

import importlib.util
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

_OBJECT_STORE_BYTES = 256 << 20  # it holds only large bodies in transit; the default is 30% of memory
_CONNECT_TIMEOUT_S = 10


class ReplicaError(Exception):
    """The replicas cannot start."""


@contextmanager
def connected(address: str | None) -> Iterator[Mapping[str, str]]:
    """Connects to Ray, and yields the environment variables that a replica must set before it loads a model."""
    if importlib.util.find_spec("ray") is None:
        raise ReplicaError("replicas need Ray Serve, which is an extra: pip install 'maskwright[ray]'")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # otherwise Ray merges similar log lines from different replicas
    # Given no address or "local", `ray.init` would start a Ray without the settings in `_started`.
    with _joined(address) if address and address != "local" else _started() as environment:
        # Ray's SIGTERM handler stops its processes first, before the replicas can be shut down.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield environment


@contextmanager
def _started() -> Iterator[Mapping[str, str]]:
    """Starts a local Ray. It has no switch for cloud metadata calls, so these workarounds need the pinned version."""
    if "ray" in sys.modules:
        raise ReplicaError("Ray is imported already, and so can no longer be kept to this machine")
    own_home = {"HOME": str(Path.home())}
    with tempfile.TemporaryDirectory(prefix="maskwright-") as home, ExitStack() as cleanup:
        # If this file exists, Ray assumes that the cloud provider is known and skips the metadata calls.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),  # otherwise it would change with HOME
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any OS: use loopback, and do not look up an external address
            RAY_worker_niceness="0",  # otherwise any busy process would starve the replicas
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )
        try:
            # Without an explicit TPU count, Ray would query Google's metadata service for it.
            _init(
                cleanup, "local", include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, resources={"TPU": 0}
            )
        finally:
            os.environ.update(own_home)
        yield own_home


@contextmanager
def _joined(address: str) -> Iterator[Mapping[str, str]]:
    if address != "auto":
        _check_listening(address)
    with ExitStack() as cleanup:
        _init(cleanup, address)
        yield {}


def _check_listening(address: str) -> None:
    """Fails fast on an unreachable address, which Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not (port.isdecimal() and int(port) < 1 << 16):
        raise ReplicaError(f"the address of a Ray cluster is its head's HOST:PORT, or auto; not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise ReplicaError(f"no Ray cluster answers at {address}: {error}") from None


def _init(cleanup: ExitStack, address: str, **settings: Any) -> None:
    import ray

    cleanup.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.WARNING, **settings)
    except Exception as error:
        action = "start Ray" if address == "local" else f"join the Ray cluster at {address}"
        raise ReplicaError(f"cannot {action}: {error}") from None
