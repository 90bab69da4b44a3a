"""What a paged runner gives the model for one forward pass."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from maskwright.engine.models.attention import PagedPass
from maskwright.engine.models.states import StatePass


class ImageBatch(NamedTuple):
    """What a pass needs in addition while a sequence in it has not passed its last image."""

    rows: torch.Tensor
    """The indices of the image placeholders among the tokens."""
    embeddings: torch.Tensor
    """One for each of `rows`."""
    model_inputs: dict[str, Any]
    """The same for transformers' `forward`, and M-RoPE's 3-D positions if the model has them."""
    lookahead: list[int] | None
    """If images attend in both directions: how many of its image's tokens follow each token."""


class ForwardBatch(NamedTuple):
    """All chunks of a pass, flattened into one row of tokens."""

    tokens: torch.Tensor
    positions: torch.Tensor
    rows: torch.Tensor
    """The indices of the tokens that need logits."""
    attention: PagedPass
    states: StatePass | None = None
    adapters: torch.Tensor | None = None
    """Each token's LoRA adapter id, unless all use the base model."""
    images: ImageBatch | None = None


Decoder = Callable[[ForwardBatch], torch.Tensor]
"""Runs the model, and returns the logits of `rows`."""


class Unsupported(Exception):
    """The architecture cannot use the paged runner. The message says why."""
