"""Runs a model's own transformers layers on a flattened batch, with attention and recurrences replaced by ours."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel

from maskwright.engine.models.attention import AttentionSpec
from maskwright.engine.models.context import setting
from maskwright.engine.models.forward_batch import ForwardBatch, Unsupported
from maskwright.engine.models.latent import AbsorbedAttention, is_latent, keep_latent
from maskwright.engine.models.patterns import set_attention, trace_patterns
from maskwright.engine.models.recurrent import CURRENT_STATES, hook_recurrent_layers

ATTENTION = "maskwright"
"""The name of our implementation in transformers' `AttentionInterface`."""
_ATTEND: ContextVar[Callable[..., torch.Tensor]] = ContextVar("attend")
_HARMLESS = ("position_ids", "logits_to_keep")
"""Tensors that reach the attention function only because layers hand on their keyword arguments."""


def _paged_attention(*arguments: Any, **options: Any) -> tuple[torch.Tensor, None]:
    return _ATTEND.get()(*arguments, **options), None


AttentionInterface.register(ATTENTION, _paged_attention)


class TransformersDecoder:
    """Patches the model until `close`. With `absorbs`, MLA layers cache their latent instead of its expansion."""

    def __init__(self, model: PreTrainedModel, absorbs: bool) -> None:
        self.patterns = trace_patterns(model)
        self.is_recurrent = hook_recurrent_layers(model)
        self._model = model
        latent = [module for module in model.modules() if absorbs and is_latent(module)]
        self._absorbed = {module: AbsorbedAttention(module, model.dtype, model.device) for module in latent}
        # Llama 4 scales the queries of its NoPE layers by their index in the batch, which is not their position here.
        self._tuned = {
            module
            for module in model.modules()
            if getattr(module, "attn_temperature_tuning", 0) and not module.use_rope
        }
        self._patches = ExitStack()
        self._patches.callback(set_attention, model, set_attention(model, ATTENTION))
        for module in latent:
            self._patch(module, "expand_kv", keep_latent)
        for module in self._tuned:
            self._patch(module, "attn_temperature_tuning", False)

    def __call__(self, batch: ForwardBatch) -> torch.Tensor:
        inputs = {"position_ids": batch.positions[None], **(batch.images.model_inputs if batch.images else {})}
        attend: Callable[..., torch.Tensor] = partial(self._attend, batch)
        # The model applies its own head, since some scale or cap the logits after it.
        with setting(_ATTEND, attend), setting(CURRENT_STATES, batch.states):
            output = self._model(input_ids=batch.tokens[None], logits_to_keep=batch.rows, use_cache=False, **inputs)
        logits: torch.Tensor = output.logits[0]
        return logits

    def close(self) -> None:
        self._patches.close()

    def _patch(self, module: torch.nn.Module, name: str, value: Any) -> None:
        self._patches.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)

    def _attend(
        self,
        batch: ForwardBatch,
        module: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attention_mask: torch.Tensor | None,
        *,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: torch.Tensor | None = None,
        **others: Any,
    ) -> torch.Tensor:
        # Any other tensor (a mask, a position bias, sparse indices) affects the result, and we would ignore it.
        for name, other in (("attention_mask", attention_mask), *others.items()):
            if isinstance(other, torch.Tensor) and name not in _HARMLESS:
                raise Unsupported(f"its attention takes {name}")
        query, key, value = query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1)
        scale = query.shape[2] ** -0.5 if scaling is None else scaling
        spec = AttentionSpec(scale, self.patterns[batch.attention.layers], softcap, s_aux)
        if module in self._tuned:
            temperatures = ((batch.positions + 1) // module.floor_scale).log1p() * module.attn_scale + 1
            query = (query * temperatures[:, None, None]).to(query.dtype)
        if absorbed := self._absorbed.get(module):
            return absorbed.attend(batch.attention, query, key, value, spec)[None]
        return batch.attention.attend(query, key, value, spec)[None]
