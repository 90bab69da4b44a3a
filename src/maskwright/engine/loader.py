"""Loads a model for the engine, on one device or split by tensor parallelism."""

from typing import Any

from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer, PreTrainedModel, ProcessorMixin

from maskwright.engine.config import EngineConfig
from maskwright.engine.models.checkpoint import (
    auto_class,
    logits_width,
    read_checkpoint,
    source,
)
from maskwright.engine.models.gguf import is_gguf
from maskwright.engine.models.quantized import expand
from maskwright.engine.models.tensor_parallel import WorkerGroup

__all__ = ["load_model", "load_tokenizer", "logits_width"]


def load_model(config: EngineConfig) -> PreTrainedModel:
    """Loads the transformers model. Under tensor parallelism, its `ranks` attribute holds the `WorkerGroup`."""
    if config.tensor_parallel_size > 1:
        return WorkerGroup(config).model
    model = read_checkpoint(config)
    expand(model)
    return model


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
