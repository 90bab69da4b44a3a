"""Selects the fastest runner that reproduces the model's logits.

An architecture's declared support is not enough: some accept a custom attention function but also mix tokens outside
it. So each candidate must match a plain transformers forward pass on a short probe.
"""

import logging
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import torch
from transformers import PreTrainedModel

from maskwright.engine.config import EngineConfig
from maskwright.engine.kernels import kernels_run_on
from maskwright.engine.models.fallback import Caching, FallbackRunner
from maskwright.engine.models.forward_batch import Unsupported
from maskwright.engine.models.fused import FusedDecoder, can_fuse, fuse
from maskwright.engine.models.latent import is_latent
from maskwright.engine.models.packing import choose_packer, labels, pack, unpack
from maskwright.engine.models.paged import PagedRunner
from maskwright.engine.models.recurrent import hook_recurrent_layers
from maskwright.engine.models.transformers_decoder import ATTENTION
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner
from maskwright.engine.scheduling.limits import pages_for, rope_switch

logger = logging.getLogger(__name__)

_PROBE_BOUNDARIES = (0, 4, 7, 8)
"""Chunk boundaries of the probe's two sequences: a prefill, a multi-token append and a decode."""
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
    packer = choose_packer(model.device, model.dtype, config) if is_unsharded else None
    probe = _Probe(model.eval(), config.block_size)
    try:
        runner: Runner = _verified_paged_runner(model, context, config.block_size, probe)
        notes = [*["paged attention"] * bool(runner.token_bytes), *["recurrent states"] * bool(runner.state_bytes)]
    except Unsupported as reason:
        logger.warning("%s runs one sequence at a time, which is slower: %s", type(model).__name__, reason)
        runner = _fallback_runner(model, probe)
        notes = [f"one sequence at a time ({reason})"]

    if fused := is_unsharded and isinstance(runner, PagedRunner) and can_fuse(model):
        fuse(model, packer)
    if packer is not None:
        pack(model, packer)
    if config.quantization is not None:
        probe.loosen()
    if fused and isinstance(runner, PagedRunner):
        runner.decoder = FusedDecoder(model, runner.own_layers.patterns)
        if mismatch := probe.mismatch(runner):
            logger.warning("%s runs transformers' own layers, because in ours %s", type(model).__name__, mismatch)
            runner.decoder, fused = runner.own_layers, False
    if packer is not None and not fused and probe.mismatch(runner):
        unpack(model)  # the architecture reads a layer's weight without calling the layer
    return Selection(runner, ", ".join([*notes, *["fused layers"] * fused, *labels(model)]))


def paged_runner(model: PreTrainedModel, page_size: int, absorbs: bool) -> PagedRunner:
    """A paged runner, on the Triton kernels if the device supports them."""
    if kernels_run_on(model.device):
        from maskwright.engine.cuda.runner import KernelRunner

        return KernelRunner(model, page_size, absorbs)
    return PagedRunner(model, page_size, absorbs)


class _Probe:
    """Two short sequences, and the logits that the untouched model gives for them."""

    def __init__(self, model: PreTrainedModel, page_size: int) -> None:
        size = model.config.get_text_config().vocab_size
        tokens = torch.randint(size, (2, _PROBE_BOUNDARIES[-1]), generator=torch.Generator().manual_seed(0))
        self._tokens: list[list[int]] = tokens.tolist()
        rows = tokens.to(model.device)
        self._expected = torch.cat([model(input_ids=row[None], use_cache=False).logits.float() for row in rows])
        self._quantile, self._tolerance = 1.0, 1e-3
        if model.dtype != torch.float32:
            self.loosen()
        self._pages = pages_for(_PROBE_BOUNDARIES[-1], page_size)

    def loosen(self) -> None:
        """Relaxes the tolerance for 16-bit and quantized models.

        In bfloat16, rounding alone gave relative errors of 0.05 to 0.1 on SmolLM2-135M. It can also route a token to
        another MoE expert, so a few positions may be far off.
        """
        self._quantile, self._tolerance = 0.75, 0.3

    def mismatch(self, runner: Runner) -> str | None:
        """Returns why `runner` does not reproduce the expected logits, or None if it does."""
        try:
            errors = (self._run(runner) - self._expected).norm(dim=-1)
        except Unsupported as reason:
            return str(reason)
        except Exception as failure:  # the architecture's own code, called in a way that it may not expect
            return f"a trial pass raised {failure!r}"
        spread = (self._expected - self._expected.mean(-1, keepdim=True)).norm(dim=-1)
        # If the reference logits are not finite, no runner can do better, and requests will report the error.
        if spread.isfinite().all() and not (errors - self._tolerance * spread).quantile(self._quantile) <= 0:
            return "a trial pass gave other logits than plain transformers"
        return None

    def leak(self, runner: Runner, model: PreTrainedModel) -> str | None:
        """Detects a layer that mixes the sequences of a batch, too faintly for `mismatch` in 16 bits: NaN spreads."""

        def poison(module: torch.nn.Module, inputs: Any, embeddings: torch.Tensor) -> None:
            embeddings[:, : embeddings.shape[1] // 2] = torch.nan

        with model.get_input_embeddings().register_forward_hook(poison):
            is_spoilt = self._run(runner)[1].isnan().any() and not self._expected.isnan().any()
        return "it mixes tokens outside attention, in a layer that is not known here" if is_spoilt else None

    def _run(self, runner: Runner) -> torch.Tensor:
        runner.reserve(2 * self._pages, 2 * len(_PROBE_BOUNDARIES))
        cache_states = [
            CacheState(
                list(range(first, 2 * self._pages, 2)),
                states={position: 2 * step + first for step, position in enumerate(_PROBE_BOUNDARIES)},
            )
            for first in (0, 1)
        ]
        try:
            passes = []
            for start, end in pairwise(_PROBE_BOUNDARIES):
                sequences = zip(self._tokens, cache_states, strict=True)
                chunks = [Chunk(tokens, start, end, end - start, cache_state) for tokens, cache_state in sequences]
                passes.append(runner.forward(chunks).unflatten(0, (2, end - start)))
            return torch.cat(passes, dim=1)
        finally:
            runner.reserve(0)


def _verified_paged_runner(model: PreTrainedModel, context: int, page_size: int, probe: _Probe) -> PagedRunner:
    config = model.config.get_text_config()
    if not (model.is_backend_compatible() or hook_recurrent_layers(model)):
        raise Unsupported("it does not use transformers' attention interface")
    if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise Unsupported(f"it has layers of the type {min(others)}")
    if (switch := rope_switch(config)) and context > switch:
        raise Unsupported(f"its RoPE depends on a sequence's length past {switch} tokens")
    for absorbs in (True, False) if any(map(is_latent, model.modules())) else (False,):
        runner = paged_runner(model, page_size, absorbs)
        mismatch = probe.mismatch(runner)
        is_all_attention = len(runner.own_layers.patterns) >= config.num_hidden_layers and not runner.state_bytes
        if mismatch is None and not is_all_attention:
            mismatch = probe.leak(runner, model)
        if mismatch is None:
            return runner
        runner.close()
    raise Unsupported(mismatch)


def _fallback_runner(model: PreTrainedModel, probe: _Probe) -> FallbackRunner:
    """Picks the fastest caching mode that passes the probe. "none" is the probe's own call, so it needs no test."""
    switch = rope_switch(model.config.get_text_config())
    runners = [FallbackRunner(model, caching, switch) for caching in get_args(Caching)]
    return next((runner for runner in runners[:-1] if probe.mismatch(runner) is None), runners[-1])
