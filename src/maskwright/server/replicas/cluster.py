"""Starts a Ray that keeps to this machine, or joins a cluster."""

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

_OBJECT_STORE_BYTES = 256 << 20  # it holds only large bodies on their way, and by default claims 30% of memory
_CONNECT_TIMEOUT_S = 10


class ReplicaError(Exception):
    """Why the replicas cannot start."""


@contextmanager
def connected(address: str | None) -> Iterator[Mapping[str, str]]:
    """Gives the environment variables that a replica must set before it loads a model."""
    if importlib.util.find_spec("ray") is None:
        raise ReplicaError("replicas need Ray Serve, which is an extra: pip install 'maskwright[ray]'")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # or one replica's line would hide the others'
    # Given no address or "local", `ray.init` would start a Ray without our precautions.
    with _joined(address) if address and address != "local" else _started() as environment:
        # Ray's own handler stops its processes first, and would leave nobody to close the replicas.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield environment


@contextmanager
def _started() -> Iterator[Mapping[str, str]]:
    """Ray has no switch for its calls to the clouds' metadata services, so this holds only for the pinned version."""
    if "ray" in sys.modules:
        raise ReplicaError("Ray is imported already, and so can no longer be kept to this machine")
    own_home = {"HOME": str(Path.home())}
    with tempfile.TemporaryDirectory(prefix="maskwright-") as home, ExitStack() as cleanup:
        # A cluster that has this file is taken to know its cloud, so Ray does not ask.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),  # or it would move with HOME
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: use loopback, and seek no route to the outside
            RAY_worker_niceness="0",  # or any other busy program would starve the replicas
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )
        try:
            # With TPUs counted, Ray would ask Google's metadata service about them.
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
    """Ray would go on trying for minutes."""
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
