"""What a pooling model is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.engine import InvalidParameter, PromptTooLong

PoolingTask = Literal["embed", "rerank"]


@dataclass(frozen=True)
class PoolingRequest:
    """`texts` to embed, or to score against `query`. Errors name the other fields as the API does."""

    texts: Sequence[str]
    query: str = ""
    truncate_prompt_tokens: int | None = None
    """-1 stands for the model's length."""
    max_tokens_per_doc: int | None = None
    dimensions: int | None = None

    @property
    def may_truncate(self) -> bool:
        return self.truncate_prompt_tokens is not None or self.max_tokens_per_doc is not None


class PoolingOutput(NamedTuple):
    values: NDArray[np.float32]
    """A vector or a score for each text, in the request's order."""
    num_tokens: int


class TextTooLong(InvalidParameter):
    code = PromptTooLong.code
