"""Data-parallel replicas of the server on Ray Serve, behind one ASGI app. Importing this does not import Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import ASGIApp

from maskwright.engine import EngineConfig
from maskwright.server.replicas.cluster import ReplicaError, connected
from maskwright.server.replicas.front import Front
from maskwright.server.replicas.replica import OpenApp

__all__ = ["ReplicaError", "replicated"]


@contextmanager
def replicated(open_app: OpenApp, config: EngineConfig, count: int, address: str | None = None) -> Iterator[ASGIApp]:
    """Yields an app that forwards to `count` replicas, on the Ray cluster at `address` or else on a local Ray.

    `open_app` is pickled and called in each replica; its start-up errors are re-raised here. `config` says which
    devices a replica needs. Enter this on the main thread, before anything imports Ray.
    """
    with connected(address) as environment:
        from maskwright.server.replicas.deployment import deployed

        with deployed(open_app, config, count, environment) as links:
            yield Front(links)
