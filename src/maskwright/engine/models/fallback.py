"""The plain path: one sequence at a time, on transformers' own attention and cache."""

import inspect
from typing import Any, Literal

import torch
from transformers import PreTrainedModel

from maskwright.engine.models.checkpoint import logits_width
from maskwright.engine.scheduling.batch import Chunk

Caching = Literal["runs", "tokens", "none"]
"""What may be added to a model's cache in one call: a run of tokens, one token, or nothing."""

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_name(model: PreTrainedModel) -> str:
    """The argument and output that hold its cache. They differ between architectures and releases."""
    parameters = inspect.signature(model.forward).parameters
    return next((name for name in _CACHE_NAMES if name in parameters), _CACHE_NAMES[0])


def keeps_logits(model: PreTrainedModel) -> bool:
    """Whether it can be told to compute only the last positions' logits."""
    return "logits_to_keep" in inspect.signature(model.forward).parameters


class FallbackRunner:
    """Runs any causal model. A cache is rebuilt when its sequence grows past `rebuild_after` tokens."""

    is_paged = False

    def __init__(self, model: PreTrainedModel, caching: Caching, rebuild_after: int | None = None) -> None:
        config = model.config.get_text_config()
        # An estimate, as transformers owns this memory: keys and values as wide as the model, in each layer.
        heads = getattr(config, "num_attention_heads", 1)
        width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
        self.token_bytes: int = 2 * config.num_hidden_layers * width * model.dtype.itemsize
        self._model = model
        self._caching = caching
        self._rebuild_after = rebuild_after
        self._no_logits = torch.empty(0, logits_width(model), device=model.device)
        self._cache_name = cache_name(model)
        self._keeps_logits = keeps_logits(model)

    def reserve(self, pages: int) -> None:
        """Each sequence's `CacheState` holds its own cache, so there is nothing to set aside."""

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """transformers' cache grows at each step, which a graph cannot follow."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        return torch.cat([self._feed(chunk) for chunk in chunks])

    def close(self) -> None:
        """The model is as it was."""

    def _feed(self, chunk: Chunk) -> torch.Tensor:
        tokens, start, end, wanted, cache_state, _ = chunk
        if self._caching == "none" and not wanted:
            return self._no_logits
        outgrown = self._rebuild_after is not None and start <= self._rebuild_after < end
        if cache_state.cache is None or cache_state.cached != start or outgrown:
            start, cache_state.cache = 0, None
        # A call changes the cache in place, so one that fails must leave none behind.
        cache, cache_state.cache = cache_state.cache, None
        stride = 1 if start and self._caching == "tokens" else end - start
        results = []
        for first in range(start, end, stride):
            logits, cache = self._call(tokens[first : first + stride], cache, max(1, wanted))
            results.append(logits)
        cache_state.cache, cache_state.cached = cache, end
        return torch.cat(results)[-wanted:] if wanted else self._no_logits

    def _call(self, tokens: list[int], cache: Any, logits: int) -> tuple[torch.Tensor, Any]:
        options: dict[str, Any] = {"use_cache": self._caching != "none"}
        if cache is not None:
            options[self._cache_name] = cache
        if self._keeps_logits:
            options["logits_to_keep"] = logits
        output = self._model(input_ids=torch.tensor([tokens], device=self._no_logits.device), **options)
        return output.logits[0, -logits:], output.get(self._cache_name) if options["use_cache"] else None
