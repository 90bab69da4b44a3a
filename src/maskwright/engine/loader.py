"""Loads a model for the engine, on one device or split by tensor parallelism."""

from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoTokenizer, PreTrainedModel, ProcessorMixin

from maskwright.engine.config import EngineConfig
from maskwright.engine.models.checkpoint import (
    auto_class,
    hub_options,
    logits_width,
    read_checkpoint,
    read_config,
    resolve_device,
)
from maskwright.engine.models.tensor_parallel import WorkerGroup

__all__ = ["load_model", "load_tokenizer", "logits_width"]


def load_model(config: EngineConfig) -> PreTrainedModel:
    """Loads the transformers model. Under tensor parallelism, its `ranks` attribute holds the `WorkerGroup`."""
    if config.tensor_parallel_size > 1:
        return WorkerGroup(config).model
    model = read_checkpoint(config)
    torch.nn.Module.to(model, resolve_device(config.device))
    return model


def load_tokenizer(config: EngineConfig) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(config.model, **hub_options(config))
    if auto_class(read_config(config)) is AutoModelForImageTextToText:  # the template for images is the processor's
        saved, _ = ProcessorMixin.get_processor_dict(config.model, revision=config.revision)
        tokenizer.chat_template = saved.get("chat_template") or tokenizer.chat_template
    return tokenizer
