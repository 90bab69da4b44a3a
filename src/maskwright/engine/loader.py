"""Loads a model for the engine, on one device or split by tensor parallelism."""

from typing import Any

import torch
from transformers import AutoTokenizer, PreTrainedModel

from maskwright.engine.config import EngineConfig
from maskwright.engine.models.checkpoint import hub_options, logits_width, read_checkpoint, resolve_device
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
    return AutoTokenizer.from_pretrained(config.model, **hub_options(config))
