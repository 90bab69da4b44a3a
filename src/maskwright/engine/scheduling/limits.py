"""Works out the context length and the KV cache size."""

from typing import Any, NamedTuple

import torch

from maskwright.engine.config import EngineConfig
from maskwright.engine.errors import InvalidParameter
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner

_CPU_KV_BYTES = 4 << 30
"""Halved for quantized weights, whose KV cache is in bfloat16."""
_DEFAULT_CONTEXT = 2048
"""For models whose config states no context length, such as ALiBi and recurrent models."""
_STATES_PER_SEQUENCE = 3
"""What a running sequence needs at most. See `StateSlots`."""


class Limits(NamedTuple):
    max_model_len: int
    max_sequences: int
    max_batch_tokens: int
    pages: int
    page_size: int
    states: int = 0
    """The number of state slots, for a recurrent model."""
    evictable_pages: int | None = None
    """The most pages that stay in the prefix cache while no sequence uses them."""


def rope_switch(model_config: Any) -> int | None:
    """Returns the sequence length above which LongRoPE switches frequencies for the whole batch, or None."""
    for rope in _ropes(model_config):
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
    return None


def context_length(model_config: Any, asked: int | None) -> int:
    """Validates a requested `max_model_len`, or returns the default, which stops before LongRoPE switches.

    Dynamic RoPE needs no special case: it rescales only beyond `max_position_embeddings`, and such lengths are
    rejected.
    """
    names = ("max_position_embeddings", "max_seq_len", "seq_length")
    stated = next((value for name in names if (value := getattr(model_config, name, None))), None)
    for rope in _ropes(model_config):
        if stated and rope.get("rope_type") == "yarn" and rope.get("factor"):
            stated = max(stated, int(rope.get("original_max_position_embeddings", stated) * rope["factor"]))
    if asked is None:
        return rope_switch(model_config) or stated or _DEFAULT_CONTEXT
    # A linear factor does not tell whether the stated length includes it, so it counts only on request.
    factors = [rope["factor"] for rope in _ropes(model_config) if rope.get("rope_type") == "linear"]
    if stated and asked > (stated := int(stated * max(factors, default=1))):
        raise InvalidParameter("max_model_len", f"max_model_len is {asked}, but the model's context is {stated} tokens")
    return asked


def fit_limits(
    config: EngineConfig, context: int, runner: Runner, device: torch.device, width: int, is_quantized: bool = False
) -> Limits:
    """Sizes the KV cache, and caps a default context length at that size so that any single sequence fits."""
    batch_tokens = config.max_num_batched_tokens or (8192 if device.type == "cuda" else 512)
    if config.kv_cache_memory_bytes is not None:
        kv_bytes = config.kv_cache_memory_bytes
    elif device.type == "cuda":
        kv_bytes = _free_cuda_bytes(config, runner, device, context, batch_tokens, width)
    else:
        kv_bytes = _CPU_KV_BYTES // 2 if is_quantized and runner.is_paged else _CPU_KV_BYTES
    most_in_use = config.max_num_seqs * pages_for(context, config.block_size)
    page_bytes, sequences, states = runner.token_bytes * config.block_size, config.max_num_seqs, 0
    if runner.state_bytes:
        # States take up to half of the memory. One more per sequence serves drafts and the prefix cache.
        asked_bytes = pages_for(config.max_model_len or 0, config.block_size) * page_bytes
        kept_bytes = max(asked_bytes, min(kv_bytes // 2, most_in_use * page_bytes))
        affordable = (kv_bytes - kept_bytes) // runner.state_bytes
        states = max(_STATES_PER_SEQUENCE, min(affordable, (_STATES_PER_SEQUENCE + 1) * sequences))
        sequences = min(sequences, states // _STATES_PER_SEQUENCE)
        kv_bytes -= states * runner.state_bytes
    fitting = kv_bytes // page_bytes if page_bytes else most_in_use  # without attention layers, pages take no memory
    pages = min(most_in_use, fitting) if kv_bytes >= 0 else 0
    tokens = pages * config.block_size
    if tokens < (config.max_model_len or 2):
        raise InvalidParameter(
            "max_model_len",
            f"the KV cache holds {tokens} tokens, too few for a context of {context}: "
            "lower max_model_len, or raise kv_cache_memory_bytes or gpu_memory_utilization",
        )
    evictable = config.prefix_cache_tokens and pages_for(config.prefix_cache_tokens, config.block_size)
    return Limits(min(context, tokens), sequences, batch_tokens, pages, config.block_size, states, evictable)


def pages_for(tokens: int, page_size: int) -> int:
    return -(-tokens // page_size)


def _ropes(model_config: Any) -> list[dict[str, Any]]:
    """The model's RoPE settings: none, one, or one for each type of layer."""
    parameters = getattr(model_config, "rope_parameters", None) or {}
    return [parameters, *(value for value in parameters.values() if isinstance(value, dict))]


def _free_cuda_bytes(
    config: EngineConfig, runner: Runner, device: torch.device, context: int, batch_tokens: int, width: int
) -> int:
    """Returns the bytes left for the KV cache within `gpu_memory_utilization`.

    Subtracts the peak memory of a profiling pass at the largest batch (weights included), CUDA graphs and the sampler.
    """
    length = min(batch_tokens, context)
    pages = list(range(pages_for(length, config.block_size)))
    runner.reserve(len(pages))
    torch.cuda.reset_peak_memory_stats(device)
    runner.forward([Chunk([0] * length, 0, length, 1, CacheState(pages))] * (batch_tokens // length))
    peak = torch.cuda.max_memory_allocated(device)
    graphs = 0
    if not config.enforce_eager:
        # torch does not count a graph's driver memory, so capture all graphs once and measure the drop in free memory.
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
