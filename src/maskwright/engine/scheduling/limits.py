"""How long a sequence may be, and how many tokens the KV store holds."""

from typing import Any, NamedTuple

import torch

from maskwright.engine.config import EngineConfig
from maskwright.engine.errors import InvalidParameter
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner

_CPU_KV_BYTES = 4 << 30
_DEFAULT_CONTEXT = 2048
"""For a model whose config names no limit, such as one with ALiBi or a recurrent one."""


class Limits(NamedTuple):
    max_model_len: int
    max_sequences: int
    max_batch_tokens: int
    pages: int
    page_size: int


def rope_switch(model_config: Any) -> int | None:
    """The length past which LongRoPE changes its frequencies, for all positions of a pass at once."""
    for rope in _ropes(model_config):
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
    return None


def context_length(model_config: Any, asked: int | None) -> int:
    """The tokens that a sequence may have. By default no more than keep RoPE's frequencies fixed.

    Dynamic RoPE needs no care here: it changes only past `max_position_embeddings`, which is refused.
    """
    names = ("max_position_embeddings", "max_seq_len", "seq_length")
    stated = next((value for name in names if (value := getattr(model_config, name, None))), None)
    for rope in _ropes(model_config):
        if stated and rope.get("rope_type") == "yarn" and rope.get("factor"):
            stated = max(stated, int(rope.get("original_max_position_embeddings", stated) * rope["factor"]))
    if asked is None:
        return rope_switch(model_config) or stated or _DEFAULT_CONTEXT
    if stated and asked > stated:
        raise InvalidParameter("max_model_len", f"max_model_len is {asked}, but the model's context is {stated} tokens")
    return asked


def fit_limits(config: EngineConfig, context: int, runner: Runner, device: torch.device, width: int) -> Limits:
    """Sizes the KV store, and cuts a default context to what it holds, so that any one sequence fits."""
    batch_tokens = config.max_num_batched_tokens or (8192 if device.type == "cuda" else 512)
    if config.kv_cache_memory_bytes is not None:
        kv_bytes = config.kv_cache_memory_bytes
    elif device.type == "cuda":
        kv_bytes = _free_cuda_bytes(config, runner, device, context, batch_tokens, width)
    else:
        kv_bytes = _CPU_KV_BYTES
    most_in_use = config.max_num_seqs * pages_for(context, config.block_size)
    pages = max(0, min(most_in_use, kv_bytes // (runner.token_bytes * config.block_size)))
    tokens = pages * config.block_size
    if tokens < (config.max_model_len or 2):
        raise InvalidParameter(
            "max_model_len",
            f"the KV store holds {tokens} tokens, too few for a context of {context}: "
            "lower max_model_len, or raise kv_cache_memory_bytes or gpu_memory_utilization",
        )
    return Limits(min(context, tokens), config.max_num_seqs, batch_tokens, pages, config.block_size)


def pages_for(tokens: int, page_size: int) -> int:
    return -(-tokens // page_size)


def _ropes(model_config: Any) -> list[dict[str, Any]]:
    """The model's RoPE settings: none, one, or one for each type of layer."""
    parameters = getattr(model_config, "rope_parameters", None) or {}
    return [parameters, *(value for value in parameters.values() if isinstance(value, dict))]


def _free_cuda_bytes(
    config: EngineConfig, runner: Runner, device: torch.device, context: int, batch_tokens: int, width: int
) -> int:
    """Our share of the device, less the weights, the peak of the largest pass, and the CUDA graphs."""
    length = min(batch_tokens, context)
    pages = list(range(pages_for(length, config.block_size)))
    runner.reserve(len(pages))
    torch.cuda.reset_peak_memory_stats(device)
    runner.forward([Chunk([0] * length, 0, length, 1, CacheState(pages))] * (batch_tokens // length))
    peak = torch.cuda.max_memory_allocated(device)
    graphs = 0
    if not config.enforce_eager:
        # Part of a graph is the driver's, which torch does not count. So we make them all once, and see what is gone.
        before, _ = _free_and_total(device)
        runner.capture(config.max_num_seqs, batch_tokens, context)
        graphs = max(0, before - _free_and_total(device)[0])
    runner.reserve(0)
    free, total = _free_and_total(device)
    available = min(int(total * config.gpu_memory_utilization), free + torch.cuda.memory_allocated(device))
    sampling = 12 * config.max_num_seqs * width * 4  # the sampler's temporaries, each as large as the logits
    return available - peak - graphs - sampling


def _free_and_total(device: torch.device) -> tuple[int, int]:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)
