"""Reads a checkpoint with transformers, in a dtype that runs fast on the target device."""

import logging
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from maskwright.engine.config import DTYPES, QUANTIZATIONS, WEIGHT_BITS, EngineConfig
from maskwright.engine.errors import InvalidParameter
from maskwright.engine.models.gguf import find_gguf, is_gguf
from maskwright.engine.models.quantized import loading_options, require_library, stored_format
from maskwright.reporting import first_line

logger = logging.getLogger(__name__)

_TEXT_ONLY = "%s is served without its vision tower: %s"


def read_config(config: EngineConfig) -> Any:
    """Raises, before any weights are read, if the checkpoint is of a kind that cannot be served."""
    description = AutoConfig.from_pretrained(**source(config))
    is_causal = type(description) in MODEL_FOR_CAUSAL_LM_MAPPING or hasattr(description, "auto_map")
    is_encoder = type(description) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(description, "is_decoder", True)
    if (
        is_encoder
        or description.is_encoder_decoder
        or not (is_causal or auto_class(description) is AutoModelForImageTextToText)
    ):
        raise ValueError(f"it is a {description.model_type} model, and only decoder-only language models are served")
    method = "gguf" if is_gguf(config.model) else stored_format(description)
    require_library(method)
    if (expected := QUANTIZATIONS.get(config.quantization or "")) not in (None, method):
        problem = f"is {config.quantization}, but the checkpoint's format is {method or 'unquantized'}, not {expected}"
        raise InvalidParameter("quantization", f"quantization {problem}")
    check_quantization(config, resolve_device(config.device))
    return description


def check_quantization(config: EngineConfig, device: torch.device) -> None:
    if config.quantization in WEIGHT_BITS and device.type != "cpu":
        raise InvalidParameter(
            "quantization", f"quantization {config.quantization} runs only on a CPU, not on {device}"
        )


def read_checkpoint(config: EngineConfig, **placement: Any) -> PreTrainedModel:
    """Returns transformers' own model. Without `placement`, it is on the config's device."""
    device, name = resolve_device(config.device), DTYPES[config.dtype]
    description = read_config(config)
    if config.quantization in WEIGHT_BITS:  # in their own dtype, the weights are only mapped until they are quantized
        dtype = torch.float32 if stored_format(description) else description.dtype or torch.float32
    else:
        dtype = _fast_dtype(device, description.dtype) if name == "auto" else getattr(torch, name)
    placement = placement or {"device_map": {"": device}}  # so that the weights never pile up in host memory
    options = {"dtype": dtype, **placement, **loading_options(description, device)}
    if is_gguf(config.model):  # reading its metadata again would take seconds
        options["config"] = description
    return _with_or_without_tower(description, config, options)


def _with_or_without_tower(description: Any, config: EngineConfig, options: dict[str, Any]) -> PreTrainedModel:
    auto = auto_class(description)
    try:
        return _from_pretrained(auto, config, options)
    except (ImportError, _MissingWeights) as error:
        text_only = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(description), None)
        if auto is AutoModelForCausalLM or text_only in (None, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(description)]):
            raise
        problem = first_line(error)
    model = _from_pretrained(AutoModelForCausalLM, config, options)  # by now the error has let go of the first model
    logger.warning(_TEXT_ONLY, config.model, problem)
    return model


class _MissingWeights(ValueError):
    """transformers would fill them with random numbers."""


def _from_pretrained(auto: Any, config: EngineConfig, options: dict[str, Any]) -> PreTrainedModel:
    """If only weights outside the language model are missing, the model's `lacks_tower` attribute is set."""
    model: PreTrainedModel
    model, report = auto.from_pretrained(**source(config), **options, output_loading_info=True)
    if missing := report["missing_keys"]:
        problem = f"it lacks {len(missing)} of the weights of a {type(model).__name__}, such as {min(missing)}"
        if auto is AutoModelForImageTextToText and _tower_weights(model).issuperset(missing):
            vars(model)["lacks_tower"] = True
            logger.warning(_TEXT_ONLY, config.model, problem)
        elif not config.skip_self_check:
            raise _MissingWeights(f"{problem}; --skip-self-check serves all the same")
    return model


def _tower_weights(model: Any) -> set[str]:
    """The names of the weights that text does not pass through."""
    parts = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())
    for_text = {id(weight) for part in parts for weight in part.state_dict(keep_vars=True).values()}
    return {name for name, weight in model.state_dict(keep_vars=True).items() if id(weight) not in for_text}


def auto_class(description: Any) -> Any:
    """Returns the transformers class that loads a checkpoint with this config, with its vision tower if it has one."""
    is_multimodal = type(description) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not description.is_encoder_decoder
    return AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM


def source(config: EngineConfig) -> dict[str, Any]:
    """Returns the arguments with which any `from_pretrained` finds the checkpoint."""
    options = {"revision": config.revision, "trust_remote_code": config.trust_remote_code}
    if not is_gguf(config.model):
        return {"pretrained_model_name_or_path": config.model, **options}
    require_library("gguf")
    path = find_gguf(config.model, config.revision)
    return {"pretrained_model_name_or_path": str(path.parent), "gguf_file": path.name}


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
