"""Random LoRA adapters, written by PEFT."""

import copy

import torch
from peft import LoraConfig, get_peft_model


def save_adapter(model, folder, seed=0, **settings):
    """Saves an adapter for `model`, which stays unchanged. Returns PEFT's model with that adapter."""
    settings = {"r": 4, "lora_alpha": 12, "target_modules": "all-linear", "init_lora_weights": False, **settings}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        adapted = get_peft_model(copy.deepcopy(model), LoraConfig(**settings)).eval()
    adapted.save_pretrained(folder)
    return adapted
