"""A short trial that tells whether a runner reproduces a model's own logits."""

from itertools import pairwise
from typing import Any

import torch
from transformers import PreTrainedModel

from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.forward_batch import Unsupported
from maskwright.engine.models.quantized import has_quantized_layers
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner
from maskwright.engine.scheduling.limits import pages_for

_BOUNDARIES = (0, 4, 7, 8)
"""Chunk boundaries of the probe's two sequences: a prefill, a multi-token append and a decode."""


class Probe:
    """Two short sequences, and the logits that the untouched model gives for them. One uses an adapter, if any."""

    def __init__(self, model: PreTrainedModel, page_size: int, adapters: Adapters) -> None:
        size = model.config.get_text_config().vocab_size
        tokens = torch.randint(size, (2, _BOUNDARIES[-1]), generator=torch.Generator().manual_seed(0))
        self._tokens: list[list[int]] = tokens.tolist()
        self._adapters = [0, len(adapters)]
        expected = []
        for row, adapter in zip(
            tokens.to(model.device), torch.tensor(self._adapters, device=model.device), strict=True
        ):
            with adapters.applied(adapter[None]):
                expected.append(model(input_ids=row[None], use_cache=False).logits.float())
        self._expected = torch.cat(expected)
        is_exact = model.dtype == torch.float32 and not has_quantized_layers(model)
        # In bfloat16, rounding alone gave relative errors of 0.05 to 0.1 on SmolLM2-135M. It can also route a token to
        # another MoE expert, so a few positions may be far off.
        self._quantile, self._tolerance = (1.0, 1e-3) if is_exact else (0.75, 0.3)
        self._pages = pages_for(_BOUNDARIES[-1], page_size)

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
        runner.reserve(2 * self._pages, 2 * len(_BOUNDARIES))
        cache_states = [
            CacheState(
                list(range(first, 2 * self._pages, 2)),
                states={position: 2 * step + first for step, position in enumerate(_BOUNDARIES)},
            )
            for first in (0, 1)
        ]
        try:
            passes = []
            for start, end in pairwise(_BOUNDARIES):
                sequences = zip(self._tokens, cache_states, self._adapters, strict=True)
                chunks = [
                    Chunk(tokens, start, end, end - start, own, adapter=adapter) for tokens, own, adapter in sequences
                ]
                passes.append(runner.forward(chunks).unflatten(0, (2, end - start)))
            return torch.cat(passes, dim=1)
        finally:
            runner.reserve(0)
