"""The fallback runner: one sequence at a time, with transformers' own attention and cache."""

import inspect
from typing import Any, Literal

import torch
from transformers import PreTrainedModel

from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.checkpoint import logits_width
from maskwright.engine.models.transfer import upload
from maskwright.engine.scheduling.batch import Chunk, ImageSupport

Caching = Literal["runs", "tokens", "none"]
"""How many tokens one call may append to the model's cache: several, one, or none (no cache is used)."""

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_name(model: PreTrainedModel) -> str:
    """Returns the name of the model's cache argument and output, which varies by architecture and release."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in _CACHE_NAMES if name in parameters), _CACHE_NAMES[0])


def keeps_logits(model: PreTrainedModel) -> bool:
    """Whether the model accepts `logits_to_keep`, to compute only the last positions' logits."""
    return "logits_to_keep" in inspect.signature(model.forward).parameters


class FallbackRunner:
    """Runs any causal model. A cache is rebuilt when its sequence grows past `rebuild_after` tokens."""

    is_paged = False
    state_bytes = 0
    image_support = ImageSupport("it runs one sequence at a time")

    def __init__(
        self,
        model: PreTrainedModel,
        caching: Caching,
        rebuild_after: int | None = None,
        adapters: Adapters | None = None,
    ) -> None:
        config = model.config.get_text_config()
        # Only an estimate, since transformers owns this memory. It assumes keys and values in every layer.
        heads = getattr(config, "num_attention_heads", 1)
        width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
        self.token_bytes: int = 2 * config.num_hidden_layers * width * model.dtype.itemsize
        self._model = model
        self._adapters = adapters or Adapters(model, {})
        self._caching = caching
        self._rebuild_after = rebuild_after
        self._no_logits = torch.empty(0, logits_width(model), device=model.device)
        self._cache_name = cache_name(model)
        self._keeps_logits = keeps_logits(model)

    def reserve(self, pages: int, states: int = 0) -> None:
        """No-op: each sequence's `CacheState` holds its own cache."""

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """No-op: transformers' cache grows at each step, so it cannot be captured in a CUDA graph."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        logits = []
        for chunk in chunks:
            with self._adapters.applied(upload([chunk.adapter], self._no_logits.device) if chunk.adapter else None):
                logits.append(self._feed(chunk))
        return torch.cat(logits)

    def close(self) -> None:
        """No-op: this runner does not modify the model."""

    def _feed(self, chunk: Chunk) -> torch.Tensor:
        tokens, start, end, wanted, cache_state, unneeded, *_ = chunk
        if self._caching == "none" and not wanted:
            return self._no_logits
        outgrown = self._rebuild_after is not None and start <= self._rebuild_after < end
        if cache_state.cache is None or cache_state.cached != start or outgrown:
            start, cache_state.cache = 0, None
        # The model updates the cache in place. Detach it first, so that a failed call leaves no corrupt cache.
        cache, cache_state.cache = cache_state.cache, None
        stride = 1 if start and self._caching == "tokens" else end - start
        results = []
        for first in range(start, end, stride):
            logits, cache = self._call(tokens[first : first + stride], cache, max(1, wanted))
            results.append(logits)
        cache_state.cache, cache_state.cached = cache, end
        if not wanted:
            return self._no_logits
        logits = torch.cat(results)[-wanted:]
        return logits[[position - end for position in chunk.positions]] if unneeded else logits

    def _call(self, tokens: list[int], cache: Any, logits: int) -> tuple[torch.Tensor, Any]:
        options: dict[str, Any] = {"use_cache": self._caching != "none"}
        if cache is not None:
            options[self._cache_name] = cache
        if self._keeps_logits:
            options["logits_to_keep"] = logits
        output = self._model(input_ids=torch.tensor([tokens], device=self._no_logits.device), **options)
        return output.logits[0, -logits:], output.get(self._cache_name) if options["use_cache"] else None
