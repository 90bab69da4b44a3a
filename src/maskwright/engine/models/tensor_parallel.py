"""Single-node tensor parallelism, sharded by the model's transformers `tp_plan`.

The engine's process is rank 0. Each other rank holds its shard of the weights and the KV cache, and repeats every
runner call that rank 0 makes.
"""

import os
import tempfile
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import distributed
from transformers import PreTrainedModel

from maskwright.engine.config import WEIGHT_BITS, EngineConfig
from maskwright.engine.errors import EngineStopped, InvalidParameter
from maskwright.engine.models.checkpoint import read_checkpoint, read_config
from maskwright.engine.models.fallback import FallbackRunner
from maskwright.engine.models.gguf import is_gguf
from maskwright.engine.models.paged import PagedRunner
from maskwright.engine.models.select import Selection, select_runner
from maskwright.engine.scheduling.batch import Chunk, ImageSupport, Runner
from maskwright.engine.threads import default_threads
from maskwright.processes import Child

_LOAD_TIMEOUT = timedelta(hours=1)
_SPLIT_SIZES = {
    "num_attention_heads": "attention heads",
    "num_key_value_heads": "key-value heads",
    "intermediate_size": "MLP units",
}


class WorkerGroup:
    """Starts the worker ranks and loads `model`. torch allows one default process group per process."""

    def __init__(self, config: EngineConfig) -> None:
        _check_split(config)
        self.lost: Future[str] = Future()
        """Resolves to the reason if a rank dies or the ranks desynchronize. The group is unusable after that."""
        self._is_closed = False
        self._folder = tempfile.TemporaryDirectory(prefix="maskwright-")
        self._threads = torch.get_num_threads()
        threads = max(1, (config.threads or default_threads()) // config.tensor_parallel_size)
        self._children = [
            Child(_worker_main, {"LOCAL_RANK": str(rank), "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
            for rank in range(1, config.tensor_parallel_size)
        ]
        try:
            for rank, child in enumerate(self._children, 1):
                threading.Thread(target=self._watch, args=(rank, child), daemon=True).start()
                child.channel.send((config, rank, self._folder.name, threads))
            for child in self._children:
                child.channel.recv()  # wait until it is up, so that the rendezvous cannot hang on a dead process
            self.model = _init_rank(config, 0, self._folder.name, threads)
            vars(self.model)["ranks"] = self
        except BaseException:
            self.close()
            raise

    def fallback_runner(self) -> Runner:
        return _BroadcastRunner(FallbackRunner(self.model, "none"), self)

    def select_runner(self, context: int, config: EngineConfig) -> Selection:
        """Selects a runner on every rank. They see the same logits, so they all select the same one."""
        self.broadcast("select_runner", context)
        runner, description = select_runner(self.model, context, config)
        if not runner.is_paged:
            raise InvalidParameter(
                "tensor_parallel_size", f"tensor_parallel_size must be 1 for a model that runs {description}"
            )
        return Selection(_BroadcastRunner(runner, self), f"{description}, {config.tensor_parallel_size} ranks")

    def broadcast(self, *message: Any) -> None:
        for child in self._children:
            child.channel.send(message)

    def mark_lost(self, reason: str) -> None:
        with suppress(InvalidStateError):
            if not self._is_closed:
                self.lost.set_result(reason)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            for child in self._children:
                child.kill()
            if distributed.is_initialized():
                distributed.destroy_process_group()
            self._folder.cleanup()
            torch.set_num_threads(self._threads)

    def _watch(self, rank: int, child: Child) -> None:
        self.mark_lost(f"rank {rank} ended with the status {child.process.wait()}")


class _BroadcastRunner:
    """Wraps rank 0's runner, and broadcasts each call to the other ranks."""

    def __init__(self, runner: Runner, ranks: WorkerGroup) -> None:
        self.is_paged, self.token_bytes, self.state_bytes = runner.is_paged, runner.token_bytes, runner.state_bytes
        self.image_support = ImageSupport(runner.image_support.refusal or "it is split by tensor parallelism")
        self._runner, self._ranks = runner, ranks

    def reserve(self, pages: int, states: int = 0) -> None:
        self._call("reserve", pages, states)

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """No-op: tensor parallelism runs without CUDA graphs."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        logits: torch.Tensor
        if isinstance(self._runner, PagedRunner):
            logits = self._call("run", self._runner.batch.update_for(chunks))
        else:
            logits = self._call("forward", chunks)
        return logits

    def close(self) -> None:
        self._runner.close()

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            self._ranks.broadcast(name, *arguments)
            return getattr(self._runner, name)(*arguments)
        except Exception as cause:  # other ranks may be blocked in a collective, so this cannot be retried
            self._ranks.mark_lost(f"the ranks fell out of step: {cause}")
            raise EngineStopped(self._ranks.lost.result(0)) from cause


def _check_split(config: EngineConfig) -> None:
    size, model = config.tensor_parallel_size, read_config(config).get_text_config()

    def refuse(reason: str) -> None:
        raise InvalidParameter("tensor_parallel_size", f"tensor_parallel_size is {size}, but {reason}")

    if not getattr(model, "base_model_tp_plan", None):
        refuse(f"transformers has no plan for splitting a {model.model_type} model")
    for name, what in _SPLIT_SIZES.items():
        if isinstance(count := getattr(model, name, None), int) and count % size:
            refuse(f"the model's {count} {what} cannot be split evenly")
    if config.quantization in WEIGHT_BITS or is_gguf(config.model):
        refuse("quantized weights cannot be split")
    if config.lora_modules:
        refuse("LoRA adapters cannot be split")
    devices = torch.cuda.device_count()
    if devices and (config.device not in ("auto", "cuda") or devices < size):
        refuse(f"the ranks take the first GPUs, of which there are {devices}; CUDA_VISIBLE_DEVICES picks or hides them")
    if distributed.is_initialized():
        refuse("this process is in a torch.distributed group already")


def _init_rank(config: EngineConfig, rank: int, folder: str, threads: int) -> PreTrainedModel:
    from transformers import DistributedConfig

    size = config.tensor_parallel_size
    torch.set_num_threads(threads)
    for library in ("GLOO", "NCCL"):  # by default they listen on an external interface
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    if on_gpus := torch.cuda.is_available():
        torch.cuda.set_device(rank)
    store = distributed.FileStore(os.path.join(folder, "store"), size)
    distributed.init_process_group("nccl" if on_gpus else "gloo", None, _LOAD_TIMEOUT, size, rank, store)
    return read_checkpoint(config, distributed_config=DistributedConfig(tp_size=size))


def _worker_main(channel: Connection) -> None:
    """The main loop of a worker rank: loads its shard, then runs the calls that rank 0 broadcasts."""
    config, rank, folder, threads = channel.recv()
    channel.send(None)
    model = _init_rank(config, rank, folder, threads)
    runner: Runner = FallbackRunner(model, "none")
    with torch.no_grad(), suppress(EOFError):
        while True:
            name, *arguments = channel.recv()
            if name == "select_runner":
                runner, _ = select_runner(model, arguments[0], config)
            else:
                getattr(runner, name)(*arguments)
