"""What the scheduler hands to a model runner."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch


@dataclass
class CacheState:
    """What the model holds of one sequence. Dropping it loses nothing that cannot be computed again."""

    pages: list[int] = field(default_factory=list)
    """The sequence's pages of the KV store, in order. The plain path only counts them."""
    published: int = 0
    """How many of them the prefix cache has been told of."""
    cache: Any = None
    """On the plain path, transformers' own cache, which holds `cached` tokens."""
    cached: int = 0


class Chunk(NamedTuple):
    """`tokens[start:end]` of one sequence, to be fed in this pass. Those before `start` were fed already."""

    tokens: list[int]
    start: int
    end: int
    logits: int
    """How many of the chunk's last positions need logits. It may be none."""
    cache_state: CacheState
    unneeded: frozenset[int] = frozenset()
    """Those among these last positions that need none after all, because a forced token follows."""

    @property
    def positions(self) -> list[int]:
        """The positions whose logits are wanted."""
        return [position for position in range(self.end - self.logits, self.end) if position not in self.unneeded]


class Runner(Protocol):
    """Runs the model. Feeding a chunk again, as after a failure, gives the same logits."""

    token_bytes: int
    """The memory that one token's keys and values take."""
    is_paged: bool
    """Whether the pages hold all that it knows of a sequence. Only then are pages shared, and drafts fed."""

    def reserve(self, pages: int) -> None:
        """Makes room for this many pages, and forgets all sequences."""

    def capture(self, max_sequences: int, max_batch_tokens: int, max_model_len: int) -> None:
        """Records CUDA graphs for passes within these limits, where it can. They last until the next `reserve`."""

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        """The logits that the chunks ask for, in their order: `[positions, vocabulary]`."""

    def close(self) -> None:
        """Frees what it reserved, and gives the model its own attention back."""
