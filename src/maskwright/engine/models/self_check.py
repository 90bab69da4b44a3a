"""Compares the engine's prefill and decode with plain transformers, once, at start-up."""

import logging
from itertools import pairwise

import torch

from maskwright.engine.errors import SelfCheckFailed
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner
from maskwright.engine.scheduling.limits import Limits, pages_for
from maskwright.guided import Vocabulary

logger = logging.getLogger(__name__)

# The JSON copies from the text before it, which is most sensitive to wrong positions and a corrupt KV cache.
_PROBE = 'Mira Okafor, 47, lives in Tartu.\n{"name": "Mira Okafor", "age": 47, "city": "Tartu"}'
_STEP_SIZES = (4, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)
"""Tokens per pass after the prefill: one multi-token append, as in jump-forward, then decode steps."""
_PREFILL_LOGITS = 8

_KL_THRESHOLDS = {"float32": (1e-4, 0.01), "half": (0.01, 0.1), "quantized": (0.05, 0.5)}
"""The mean KL divergence, in nats, at which the check warns and at which it fails."""


class SelfCheck:
    """Records reference logits. Create it before fusing or packing, so the original weights need not be kept."""

    def __init__(self, reference: Runner, dtype: torch.dtype, vocabulary: Vocabulary, context: int) -> None:
        self._tokens = (vocabulary.encode(_PROBE) or [token % vocabulary.size for token in _PROBE.encode()])[:context]
        count = min(len(self._tokens), _PREFILL_LOGITS + sum(_STEP_SIZES))
        whole = Chunk(self._tokens, 0, len(self._tokens), count, CacheState())
        self._expected = reference.forward([whole]).float().log_softmax(-1)
        self._kind = "float32" if dtype == torch.float32 else "half"

    def run(self, runner: Runner, limits: Limits, is_quantized: bool = False) -> None:
        """Compares `runner` with the reference. Warns or raises `SelfCheckFailed` according to `_KL_THRESHOLDS`."""
        if self._expected.isnan().any():
            logger.warning("plain transformers gives NaN logits for this model, so its requests will fail")
            return
        kl = self._mean_kl(runner, limits)
        warn_at, fail_at = _KL_THRESHOLDS["quantized" if is_quantized else self._kind]
        finding = f"the engine's logits differ from plain transformers' by {kl:.2g} nats a token"
        if not kl < fail_at:
            raise SelfCheckFailed(f"{finding}, so its replies would be wrong; --skip-self-check serves all the same")
        if kl >= warn_at:
            logger.warning("%s, which is more than rounding explains", finding)

    def _mean_kl(self, runner: Runner, limits: Limits) -> float:
        first = len(self._tokens) - len(self._expected)
        cuts = [len(self._tokens) - sum(_STEP_SIZES[step:]) for step in range(len(_STEP_SIZES) + 1)]
        cuts = [0, *(cut for cut in cuts if 0 < cut <= limits.max_model_len)]
        pages = list(reversed(range(pages_for(cuts[-1], limits.page_size))))
        cache_state = CacheState(pages, states={cut: step % 2 for step, cut in enumerate(cuts)})
        chunks = [
            Chunk(self._tokens, start, end, end - max(start, first), cache_state) for start, end in pairwise(cuts)
        ]
        if not chunks:  # the KV cache is too small for the probe
            return 0.0
        actual = torch.cat([runner.forward([chunk]).float() for chunk in chunks]).log_softmax(-1)
        expected = self._expected[: len(actual)]
        return float((expected.exp() * (expected - actual)).where(expected.isfinite(), 0).sum(-1).mean())
