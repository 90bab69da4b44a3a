"""Reads a checkpoint with transformers, in a dtype that runs fast on the target device."""

from typing import Any

import torch
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from maskwright.engine.config import DTYPES, EngineConfig
from maskwright.engine.errors import InvalidParameter


def read_config(config: EngineConfig) -> Any:
    return AutoConfig.from_pretrained(config.model, **hub_options(config))


def read_checkpoint(config: EngineConfig, **placement: Any) -> PreTrainedModel:
    device, name = resolve_device(config.device), DTYPES[config.dtype]
    description = read_config(config)
    if name != "auto":
        dtype = getattr(torch, name)
    else:
        dtype = torch.float32 if config.quantization else _fast_dtype(device, description.dtype)
    return auto_class(description).from_pretrained(config.model, dtype=dtype, **hub_options(config), **placement)


def auto_class(description: Any) -> Any:
    """Returns the transformers class that loads a checkpoint with this config, with its vision tower if it has one."""
    is_multimodal = type(description) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not description.is_encoder_decoder
    return AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM


def hub_options(config: EngineConfig) -> dict[str, Any]:
    return {"revision": config.revision, "trust_remote_code": config.trust_remote_code}


def logits_width(model: PreTrainedModel) -> int:
    """Returns the number of logits, which the `Vocabulary` size must equal. It may exceed the tokenizer's size."""
    head = model.get_output_embeddings()
    return int(getattr(head, "out_features", None) or model.config.get_text_config().vocab_size)


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (number.isdecimal() or not colon)):
        raise InvalidParameter("device", f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InvalidParameter("device", f"torch sees no device {name}")
    return torch.device(name)


def _fast_dtype(device: torch.device, stored: torch.dtype | None) -> torch.dtype:
    if device.type == "cpu":
        # Without matrix instructions for it, a CPU emulates bfloat16 more slowly than it runs float32.
        has_amx = torch.cpu.get_capabilities().get("amx_bf16", False)
        return torch.bfloat16 if stored == torch.bfloat16 and has_amx else torch.float32
    if stored == torch.float16 or not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16
