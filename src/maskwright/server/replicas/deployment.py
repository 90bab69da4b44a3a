"""Deploys and removes the replicas on Ray Serve. Import it only once Ray is connected.

Each replica is a separate Serve application. That lets `Front` do the routing without Serve's experimental routers, and
gives each replica a number that survives restarts.
"""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from ray import serve
from ray._private.state import available_resources_per_node

from maskwright.engine import EngineConfig
from maskwright.server.replicas.cluster import ReplicaError
from maskwright.server.replicas.link import Link
from maskwright.server.replicas.replica import OpenApp, Replica
from maskwright.server.replicas.shares import divide

_QUIET = {"log_level": "WARNING", "enable_access_log": False}


@contextmanager
def deployed(
    open_app: OpenApp, config: EngineConfig, count: int, environment: Mapping[str, str]
) -> Iterator[list[Link]]:
    """Yields a `Link` for each replica, once all have loaded their model."""
    threads = str(config.threads or os.environ.get("OMP_NUM_THREADS", ""))
    nodes = list(available_resources_per_node().values())
    share = divide(nodes, config, count, int(threads) if threads.isdecimal() else None)
    deployment = serve.deployment(
        ray_actor_options={"num_cpus": share.cpus, "num_gpus": share.gpus},
        max_ongoing_requests=(1 << 31) - 1,  # the engine batches and queues, and must see every request to do so
        max_constructor_retry_count=1,  # applies only at start-up: restarts are retried for ever
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2,  # by then the front has drained, or has failed the open requests
        logging_config=_QUIET,
    )(Replica)
    server = secrets.token_hex(4)
    names = [f"maskwright-{server}-{number}" for number in range(count)]
    arguments = (open_app, max(1, share.cpus), environment)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)  # `Link` logs replica failures
    serve.start(proxy_location="Disabled", logging_config=_QUIET)
    with ExitStack() as cleanup:
        for name in names:
            cleanup.callback(serve.delete, name, _blocking=name == names[0])
        try:
            handles = serve.run_many([serve.RunTarget(deployment.bind(*arguments), name, None) for name in names])
        except RuntimeError as error:
            raise ReplicaError(f"a replica died while it started: {str(error).strip().splitlines()[-1]}") from None
        for handle in handles:
            if (fault := handle.fault.remote().result()) is not None:
                raise fault
        yield [cleanup.enter_context(closing(Link(number, handle))) for number, handle in enumerate(handles)]
