"""Loads a model for the engine, on one device or split by tensor parallelism."""

from typing import Any

from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer, PreTrainedModel, ProcessorMixin

from maskwright.engine.config import WEIGHT_BITS, EngineConfig
from maskwright.engine.models.checkpoint import (
    auto_class,
    logits_width,
    read_checkpoint,
    read_config,
    resolve_device,
    source,
)
from maskwright.engine.models.gguf import find_gguf, is_gguf
from maskwright.engine.models.quantized import expand
from maskwright.engine.models.tensor_parallel import WorkerGroup
from maskwright.engine.quantization.matrix import best_kernel

__all__ = ["load_model", "load_tokenizer", "logits_width"]


def load_model(config: EngineConfig) -> PreTrainedModel:
    """Loads the transformers model. Under tensor parallelism, its `ranks` attribute holds the `WorkerGroup`."""
    if config.tensor_parallel_size > 1:
        return WorkerGroup(config).model
    if is_gguf(config.model) and (model := _gguf_in_blocks(config)) is not None:
        return model
    model = read_checkpoint(config)
    expand(model)
    return model


def _gguf_in_blocks(config: EngineConfig) -> PreTrainedModel | None:
    """None on a GPU. Without `quantization`, also None given a dtype, or where floats are faster than our matmul."""
    bits = WEIGHT_BITS.get(config.quantization or "")
    is_fast = config.dtype == "auto" and best_kernel() != "portable"
    if resolve_device(config.device).type != "cpu" or not (bits or is_fast):
        return None
    description = read_config(config)
    from maskwright.engine.quantization.gguf_model import load_in_blocks  # it needs the extra, which is now checked

    return load_in_blocks(find_gguf(config.model, config.revision), description, bits or 8)


def load_tokenizer(config: EngineConfig) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(**source(config))
    # The template for images is the processor's.
    if (
        not is_gguf(config.model)
        and auto_class(AutoConfig.from_pretrained(**source(config))) is AutoModelForImageTextToText
    ):
        saved, _ = ProcessorMixin.get_processor_dict(config.model, revision=config.revision)
        tokenizer.chat_template = saved.get("chat_template") or tokenizer.chat_template
    return tokenizer
