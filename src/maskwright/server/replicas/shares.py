"""Divides a cluster's CPUs and GPUs between the replicas."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from maskwright.engine import EngineConfig
from maskwright.server.replicas.cluster import ReplicaError


class Share(NamedTuple):
    """The resources that one replica reserves. `cpus` is 0 if there are more replicas than CPUs."""

    cpus: int
    gpus: int


def divide(nodes: Sequence[Mapping[str, float]], config: EngineConfig, count: int, max_cpus: int | None) -> Share:
    """Returns the largest share that fits `count` times in the free resources of `nodes`, each on a single node."""
    if config.device.startswith("cuda:"):
        raise ReplicaError(f"Ray gives each replica its GPUs, so the device cannot be {config.device}: use cuda")
    on_gpus = config.device == "cuda" or (config.device == "auto" and any(node.get("GPU") for node in nodes))
    gpus = config.tensor_parallel_size if on_gpus else 0

    def room(share: Share) -> int:
        needs = {name: amount for name, amount in zip(("CPU", "GPU"), share, strict=True) if amount}
        return sum(min((int(node.get(name, 0) // needs[name]) for name in needs), default=count) for node in nodes)

    most = int(max(node.get("CPU", 0) for node in nodes))
    for cpus in range(min(most, max_cpus or most), -1, -1):
        if room(Share(cpus, gpus)) >= count:
            return Share(cpus, gpus)
    free = ", ".join(f"{node.get('GPU', 0):g}" for node in nodes)
    raise ReplicaError(f"{count} replicas of {gpus} GPUs each do not fit: the free GPUs of each machine are {free}")
