"""Reads a LoRA adapter in PEFT's format."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_KEY = re.compile(r"(?:base_model\.model\.)?(?P<layer>.+)\.lora_(?P<half>[AB])\.weight")
_UNSUPPORTED = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication")
_REWRITES_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
"""Initialisations that subtract from the base weights, so that the adapter fits only that changed model."""


class LowRank(NamedTuple):
    """Adds `inputs @ down.T @ up.T` to a layer's output. `up` includes the adapter's scale."""

    down: torch.Tensor
    up: torch.Tensor


def read_adapter(source: str) -> dict[str, LowRank]:
    """Reads a folder or a Hugging Face id. Returns the updates by layer name. Raises `ValueError` or `OSError`."""
    config = json.loads(_find(source, "adapter_config.json").read_bytes())
    _check(config)
    halves: dict[str, dict[str, torch.Tensor]] = {}
    for key, weight in load_state_dict(str(_find(source, *_WEIGHT_FILES))).items():
        if match := _KEY.fullmatch(key):
            halves.setdefault(match["layer"], {})[match["half"]] = weight.float()
        elif not key.endswith("lm_head.base_layer.weight"):  # PEFT saves an unchanged copy beside the head's update
            raise ValueError(f"it holds {key}, but only LoRA on linear layers is supported: merge it into the model")
    if not halves or any(len(pair) < 2 for pair in halves.values()):
        raise ValueError("it lacks lora_A or lora_B weights")
    return {name: LowRank(pair["A"], pair["B"] * _scale(config, name, len(pair["A"]))) for name, pair in halves.items()}


def _find(source: str, *names: str) -> Path:
    if source.startswith(("/", ".")) and not Path(source).is_dir():
        raise ValueError("there is no such folder")
    for name in names:
        if path := cached_file(source, name, _raise_exceptions_for_missing_entries=False):
            return Path(path)
    raise ValueError(f"it has no {names[0]}")


def _check(config: dict[str, Any]) -> None:
    if config.get("peft_type", "LORA") != "LORA":
        raise ValueError(f"it is of the type {config['peft_type']}, not LORA")
    for name in filter(config.get, _UNSUPPORTED):
        raise ValueError(f"its {name} is not supported: merge it into the model")
    if str(method := config.get("init_lora_weights")).startswith(_REWRITES_BASE):
        raise ValueError(f"it was initialised by {method}, which changes the base weights: convert it to plain LoRA")


def _scale(config: dict[str, Any], layer: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    alphas = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    return float(next(alphas, config["lora_alpha"])) / (math.sqrt(rank) if config.get("use_rslora") else rank)
