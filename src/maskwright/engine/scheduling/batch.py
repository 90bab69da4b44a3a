"""The interface between the scheduler and a model runner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch

from maskwright.engine.request import PromptImage


@dataclass(eq=False)
class CacheState:
    """One sequence's KV cache state. It can be dropped at any time and recomputed from the tokens."""

    pages: list[int] = field(default_factory=list)
    """The page table: the sequence's KV cache pages, in order. `FallbackRunner` uses them only for accounting."""
    published: int = 0
    """How many leading pages have been published to the prefix cache."""
    states: dict[int, int] = field(default_factory=dict)
    """Recurrent models only: the slots of the states after so many tokens. A pass reads the state at its chunk's start,
    and writes those that fall within the chunk."""
    checkpoints: frozenset[int] = frozenset()
    """Recurrent models only: the positions whose states are to go into the prefix cache."""
    positions: torch.Tensor | None = None
    """M-RoPE only: the `[axes, tokens]` positions up to the end of the last image."""
    position_shift: int = 0
    """M-RoPE only: what is added to the index of each later token."""
    cache: Any = None
    """`FallbackRunner` only: the transformers cache object, which holds `cached` tokens."""
    cached: int = 0


class Chunk(NamedTuple):
    """The slice `tokens[start:end]` of one sequence in a forward pass. Earlier tokens are already in the KV cache."""

    tokens: list[int]
    start: int
    end: int
    logits: int
    """How many of the chunk's last positions need logits. May be 0."""
    cache_state: CacheState
    unneeded: frozenset[int] = frozenset()
    """Positions in that range whose logits are skipped, because the next token is forced."""
    adapter: int = 0
    """The id of the sequence's LoRA adapter. 0 is the base model."""
    images: tuple[PromptImage, ...] = ()
    """All those of the sequence, also outside the chunk."""

    @property
    def rope_positions(self) -> range:
        return range(self.start + self.cache_state.position_shift, self.end + self.cache_state.position_shift)

    @property
    def positions(self) -> list[int]:
        """The positions whose logits are wanted."""
        return [position for position in range(self.end - self.logits, self.end) if position not in self.unneeded]


class ImageSupport(NamedTuple):
    refusal: str | None
    """Why the runner takes no images, or None if it does."""
    is_bidirectional: bool = False
    """Whether an image's tokens attend to each other, so that no chunk may end inside one."""


class Runner(Protocol):
    """A model runner. `forward` is idempotent, so a chunk can be retried after a failure."""

    token_bytes: int
    """KV cache bytes per token, over all layers."""
    state_bytes: int
    """Bytes of one recurrent state, over all layers. 0 for a model without any."""
    image_support: ImageSupport
    is_paged: bool
    """Whether all of a sequence's state is in pages and slots. Prefix caching and speculative decoding require it."""

    def reserve(self, pages: int, states: int = 0) -> None:
        """Resizes the caches to `pages` pages and `states` state slots, discarding their contents."""

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """Captures CUDA graphs for batches within these limits, if supported. The next `reserve` discards them."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        """Runs one forward pass. Returns `[positions, vocabulary]` logits for each chunk's `positions`, in order."""

    def close(self) -> None:
        """Frees the KV cache and restores the model's original attention implementation."""
