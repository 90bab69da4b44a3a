"""Finds a model's stop tokens."""

from typing import Any

from maskwright.templates.renderer import PromptRenderer, eos_ids


def find_stop_ids(renderer: PromptRenderer, *configs: Any) -> list[int]:
    """Returns the tokens that end a turn in the template, and every `eos_token_id` of `configs`.

    Pass the model config, the generation config and the tokenizer. Checkpoints often list their chat EOS in only one of
    them, and without it generation never stops.
    """
    return sorted(renderer.turn.stops | eos_ids(*configs))
