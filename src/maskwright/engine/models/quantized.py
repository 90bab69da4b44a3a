"""Quantized checkpoints, which transformers loads through each format's own library."""

from importlib.util import find_spec
from typing import Any

import torch
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING
from transformers.utils.quantization_config import Mxfp4Config

from maskwright.engine.models.packing import linear
from maskwright.engine.quantization.layers import is_quantized

_EXTRAS = {
    "gguf": ("gguf", ["gguf"]),
    "bitsandbytes": ("bitsandbytes", ["bitsandbytes"]),
    "compressed-tensors": ("compressed-tensors", ["compressed_tensors"]),
    "awq": ("gptq", ["gptqmodel"]),
    "gptq": ("gptq", ["gptqmodel", "optimum"]),
}
"""For each format, our extra and the modules that it brings."""


def stored_format(description: Any) -> str | None:
    """Returns the `quant_method` of a checkpoint's config. Raises `ValueError` if transformers would ignore it."""
    configs = (description, description.get_text_config())
    settings = next(filter(None, (getattr(config, "quantization_config", None) for config in configs)), None)
    if settings is None:
        return None
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    method: str = settings.get("quant_method")
    if method not in AUTO_QUANTIZATION_CONFIG_MAPPING:
        raise ValueError(f"its weights are quantized in a format that transformers does not read: {method}")
    return method


def require_library(method: str | None) -> None:
    extra, modules = _EXTRAS.get(method or "", ("", []))
    if not all(map(find_spec, modules)):
        raise ImportError(f"its {method} weights need the extra {extra}: pip install 'maskwright[{extra}]'")


def loading_options(description: Any, device: torch.device) -> dict[str, Any]:
    """MXFP4 is expanded on a CPU. transformers would otherwise fail wherever it cannot download a kernel for it."""
    is_expanded = device.type == "cpu" and stored_format(description) == "mxfp4"
    return {"quantization_config": Mxfp4Config(dequantize=True)} if is_expanded else {}


def expand(model: Any) -> None:
    """Turns quantized layers into plain ones where that keeps their results, so that they can be fused and packed.

    Layers that also round their activations are left as they are.
    """
    quantizer = getattr(model, "hf_quantizer", None)
    if hasattr(quantizer, "compressor"):  # compressed-tensors would expand its weights in the first pass anyway
        quantizer.compressor.decompress_model(model)  # type: ignore[union-attr]
        for name, layer in list(model.named_modules()):
            scheme = getattr(layer, "quantization_scheme", None)
            if isinstance(layer, torch.nn.Linear) and scheme and not _rounds_activations(layer):
                model.set_submodule(name, linear(layer.weight.data, layer.bias))
    elif getattr(model, "is_loaded_in_4bit", False) and model.device.type == "cpu":
        model.dequantize()  # bitsandbytes' CPU kernels expand each weight anew in every pass


def has_quantized_layers(model: torch.nn.Module) -> bool:
    """Whether some layers run on quantized arithmetic, which amplifies small differences in their inputs."""
    if is_quantized(model):
        return True
    if getattr(model, "hf_quantizer", None) is None:
        return False
    layers = (layer for layer in model.modules() if hasattr(layer, "in_features"))
    return any(_rounds_activations(layer) or type(layer) is not torch.nn.Linear for layer in layers)


def _rounds_activations(layer: torch.nn.Module) -> bool:
    scheme = getattr(layer, "quantization_scheme", None)
    return scheme is not None and bool(scheme.input_activations or scheme.output_activations)
