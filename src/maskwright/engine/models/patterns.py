"""Finds each layer's attention pattern, by tracing the masks that the model asks transformers for.

The config does not tell: architectures ignore some of its fields, and apply others through a mask alone. Nor does the
start-up probe, which is shorter than any window.
"""

import inspect
from contextvars import ContextVar
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from maskwright.engine.models.attention import Pattern
from maskwright.engine.models.context import setting
from maskwright.engine.models.forward_batch import Unsupported

_TRACE = "maskwright_trace"
_TRACED: ContextVar[list[Pattern]] = ContextVar("traced")


def trace_patterns(model: PreTrainedModel) -> list[Pattern]:
    """Returns the pattern of each attention call in a forward pass, in order."""
    patterns = _trace(model)
    if any(pattern.is_bidirectional for pattern in patterns):  # no runner would give the logits of its `generate`
        raise ValueError("its text attends in both directions, and only causal language models are served")
    is_within_image = [pattern.is_bidirectional for pattern in _trace(model, token_type=1)]
    return [pattern._replace(is_bidirectional=flag) for pattern, flag in zip(patterns, is_within_image, strict=True)]


def is_prefix_lm(model: PreTrainedModel) -> bool:
    """Whether the text of a multimodal prompt attends in both directions too, as in PaliGemma."""
    return any(pattern.is_bidirectional for pattern in _trace(model, token_type=0))


def _trace(model: PreTrainedModel, token_type: int | None = None) -> list[Pattern]:
    """Multimodal models tell images (1) from text (0) by token types."""
    patterns: list[Pattern] = []
    tokens = torch.ones(1, 2, dtype=torch.int64, device=model.device)
    options: dict[str, Any] = {"logits_to_keep": torch.arange(2, device=model.device), "use_cache": False}
    if token_type is not None and model.config.get_text_config() is not model.config:
        names = {"token_type_ids", "mm_token_type_ids"} & inspect.signature(model.forward).parameters.keys()
        options |= dict.fromkeys(names, tokens * token_type) | {"position_ids": tokens.cumsum(1) - 1}
    own = set_attention(model, _TRACE)
    try:
        with setting(_TRACED, patterns):
            model(input_ids=tokens, **options)
    except Unsupported:
        raise
    except Exception as failure:  # the architecture's own code, called in a way that it may not expect
        raise Unsupported(f"a trial pass raised {failure!r}") from None
    finally:
        set_attention(model, own)
    return patterns


def set_attention(model: Any, name: str) -> str:
    """Sets the language model's attention implementation, but not a vision tower's. Returns the previous one."""
    previous: str = model.config.get_text_config()._attn_implementation
    for config in (model.config, model.config.get_text_config()):
        config._attn_implementation = {"": name}  # a bare name would also be set on every sub-config
    return previous


def _describe_mask(**arguments: Any) -> torch.Tensor:
    """Returns a blank mask that carries the arguments it was to be built from."""
    shape = (1, 1, arguments["q_length"], arguments["kv_length"])
    mask = torch.zeros(shape, dtype=arguments["dtype"], device=arguments["device"])
    vars(mask)["arguments"] = arguments
    return mask


def _trace_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    traced = _TRACED.get()
    if attention_mask is None:
        traced.append(Pattern(sliding_window))
    elif "arguments" in vars(attention_mask):
        traced.append(_pattern(vars(attention_mask)["arguments"], sliding_window))
    else:
        raise Unsupported("it builds its own attention mask")
    return query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None


def _pattern(mask: dict[str, Any], sliding_window: int | None) -> Pattern:
    def sees(query: int, key: int) -> bool:
        return bool(mask["mask_function"](*torch.tensor([0, 0, query, key], device=mask["device"])))

    size = mask.get("local_size")
    if size and size == getattr(mask["config"], "attention_chunk_size", None) and not sees(size, size - 1):
        return Pattern(chunk_size=size)
    # A mask with the model's own overlays (`use_vmap`) does not state its window.
    return Pattern(size or (sliding_window if mask.get("use_vmap") else None), is_bidirectional=sees(0, 1))


AttentionInterface.register(_TRACE, _trace_attention)
AttentionMaskInterface.register(_TRACE, _describe_mask)
