"""What a paged runner gives the model for one forward pass."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from maskwright.engine.models.attention import PagedPass
from maskwright.engine.models.states import StatePass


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


Decoder = Callable[[ForwardBatch], torch.Tensor]
"""Runs the model, and returns the logits of `rows`."""


class Unsupported(Exception):
    """The architecture cannot use the paged runner. The message says why."""
