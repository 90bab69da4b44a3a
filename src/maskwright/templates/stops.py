"""Finds a model's stop tokens."""

from typing import Any

from maskwright.templates.renderer import PromptRenderer


def find_stop_ids(renderer: PromptRenderer, *configs: Any) -> list[int]:
    """Returns the template's end-of-turn token and every `eos_token_id` of `configs`.

    Pass the model config, the generation config and the tokenizer. Checkpoints often list their chat EOS in only one of
    them, and without it generation never stops.
    """
    found = {renderer.end_of_turn()}
    for config in configs:
        eos = getattr(config, "eos_token_id", None)
        found.update(eos if isinstance(eos, list | tuple) else [eos])
    return sorted(token for token in found if token is not None)
