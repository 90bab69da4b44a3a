"""Puts the replicas on Ray Serve, and takes them off again. Import it only once Ray is connected.

Each replica is an application of its own. That leaves the choice of one to the front, with no need
for Serve's experimental routers, and gives it a number that its replacements keep.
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
    """Waits until every replica has loaded its model."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    nodes = list(available_resources_per_node().values())
    share = divide(nodes, config, count, int(threads) if threads.isdecimal() else None)
    deployment = serve.deployment(
        ray_actor_options={"num_cpus": share.cpus, "num_gpus": share.gpus},
        max_ongoing_requests=(1 << 31) - 1,  # the engine batches and queues, and must see every request to do so
        max_constructor_retry_count=1,  # only at the start: replacements are tried for ever
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2,  # by then the front has drained, or has failed the open requests
        logging_config=_QUIET,
    )(Replica)
    server = secrets.token_hex(4)
    names = [f"maskwright-{server}-{number}" for number in range(count)]
    arguments = (open_app, max(1, share.cpus), environment)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)  # the links tell of what matters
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
