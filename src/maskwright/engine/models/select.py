"""Selects the fastest runner that reproduces the model's logits.

An architecture's declared support is not enough: some accept a custom attention function but also mix tokens outside
it. So each candidate must match a plain transformers forward pass on a short probe.
"""

import logging
from typing import NamedTuple, get_args

from transformers import PreTrainedModel

from maskwright.engine.config import EngineConfig
from maskwright.engine.kernels import kernels_run_on
from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.fallback import Caching, FallbackRunner
from maskwright.engine.models.forward_batch import Unsupported
from maskwright.engine.models.fused import FusedDecoder, can_fuse, fuse
from maskwright.engine.models.latent import is_latent
from maskwright.engine.models.packing import choose_packer, labels, pack, unpack
from maskwright.engine.models.paged import PagedRunner
from maskwright.engine.models.probe import Probe
from maskwright.engine.models.recurrent import hook_recurrent_layers
from maskwright.engine.models.transformers_decoder import ATTENTION
from maskwright.engine.quantization.layers import is_quantized
from maskwright.engine.scheduling.batch import Runner
from maskwright.engine.scheduling.limits import rope_switch

logger = logging.getLogger(__name__)

_LAYER_TYPES = {
    *("attention", "full_attention", "sliding_attention", "chunked_attention"),
    *("linear_attention", "mamba", "conv", "hybrid", "hybrid_sliding", "mlp", "moe"),
}
"""Other types, such as sparse attention, may differ from these only at lengths that the probe does not reach."""


class Selection(NamedTuple):
    runner: Runner
    description: str


def select_runner(model: PreTrainedModel, context: int, config: EngineConfig) -> Selection:
    """Returns a runner for `model`. Fuses and packs the model's weights in place where that is faster."""
    if model.config._attn_implementation == ATTENTION:
        raise ValueError("this model is in use by another engine")
    is_unsharded = config.tensor_parallel_size == 1  # sharded layers are neither fused nor packed
    packer = choose_packer(model.device, model.dtype, config) if is_unsharded and not is_quantized(model) else None
    adapters = Adapters(model, config.lora_modules)
    probe = Probe(model.eval(), config.block_size, adapters)
    try:
        runner: Runner = _verified_paged_runner(model, context, config.block_size, probe, adapters)
        notes = [*["paged attention"] * bool(runner.token_bytes), *["recurrent states"] * bool(runner.state_bytes)]
    except Unsupported as reason:
        logger.warning("%s runs one sequence at a time, which is slower: %s", type(model).__name__, reason)
        runner = _fallback_runner(model, probe, adapters)
        notes = [f"one sequence at a time ({reason})"]

    if fused := is_unsharded and isinstance(runner, PagedRunner) and can_fuse(model):
        fuse(model, packer)
    if packer is not None:
        pack(model, packer)
    if fused and isinstance(runner, PagedRunner):
        runner.decoder = FusedDecoder(model, runner.own_layers.patterns)
        if mismatch := probe.mismatch(runner):
            logger.warning("%s runs transformers' own layers, because in ours %s", type(model).__name__, mismatch)
            runner.decoder, fused = runner.own_layers, False
    if packer is not None and not fused and probe.mismatch(runner):
        unpack(model)  # the architecture reads a layer's weight without calling the layer
    return Selection(runner, ", ".join([*notes, *["fused layers"] * fused, *labels(model)]))


def paged_runner(model: PreTrainedModel, page_size: int, absorbs: bool, adapters: Adapters) -> PagedRunner:
    """A paged runner, on the Triton kernels if the device supports them."""
    if kernels_run_on(model.device):
        from maskwright.engine.cuda.runner import KernelRunner

        return KernelRunner(model, page_size, absorbs, adapters)
    return PagedRunner(model, page_size, absorbs, adapters)


def _verified_paged_runner(
    model: PreTrainedModel, context: int, page_size: int, probe: Probe, adapters: Adapters
) -> PagedRunner:
    config = model.config.get_text_config()
    if not (model.is_backend_compatible() or hook_recurrent_layers(model)):
        raise Unsupported("it does not use transformers' attention interface")
    if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise Unsupported(f"it has layers of the type {min(others)}")
    if (switch := rope_switch(config)) and context > switch:
        raise Unsupported(f"its RoPE depends on a sequence's length past {switch} tokens")
    for absorbs in (True, False) if any(map(is_latent, model.modules())) else (False,):
        runner = paged_runner(model, page_size, absorbs, adapters)
        mismatch = probe.mismatch(runner)
        is_all_attention = len(runner.own_layers.patterns) >= config.num_hidden_layers and not runner.state_bytes
        if mismatch is None and not is_all_attention:
            mismatch = probe.leak(runner, model)
        if mismatch is None:
            return runner
        runner.close()
    raise Unsupported(mismatch)


def _fallback_runner(model: PreTrainedModel, probe: Probe, adapters: Adapters) -> FallbackRunner:
    """Picks the fastest caching mode that passes the probe. "none" is the probe's own call, so it needs no test."""
    switch = rope_switch(model.config.get_text_config())
    runners = [FallbackRunner(model, caching, switch, adapters) for caching in get_args(Caching)]
    return next((runner for runner in runners[:-1] if probe.mismatch(runner) is None), runners[-1])
