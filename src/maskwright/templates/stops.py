"""The tokens that end a reply."""

from typing import Any

from maskwright.templates.renderer import PromptRenderer


def find_stop_ids(renderer: PromptRenderer, *configs: Any) -> list[int]:
    """The template's end of turn, and every `eos_token_id` of `configs`: the model's, generation's, the tokenizer's.

    Checkpoints often name their chat EOS in only one of these places, and a reply that misses it never ends.
    """
    found = {renderer.end_of_turn()}
    for config in configs:
        eos = getattr(config, "eos_token_id", None)
        found.update(eos if isinstance(eos, list | tuple) else [eos])
    return sorted(token for token in found if token is not None)
