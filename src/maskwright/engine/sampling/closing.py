"""Closing: steers a constrained output so that it is complete before its token budget runs out."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import torch

from maskwright.guided.protocol import Closes, Matcher

CANDIDATES = 48
"""How many top-scoring tokens are tried before falling back to the matcher's `finishing_tokens`."""


class ClosingMatcher(Matcher, Closes, Protocol):
    """A matcher that also implements `Closes`."""


def best_tokens(scores: torch.Tensor) -> list[int]:
    """Returns up to `CANDIDATES` allowed tokens from a row of masked scores, best first."""
    values, tokens = scores.topk(min(CANDIDATES, len(scores)))
    return tokens[values > -torch.inf].tolist()


def fits(matcher: ClosingMatcher, token: int, budget: int) -> bool:
    """Whether `token` is allowed and the output can still complete within `budget` tokens, including `token`."""
    if not matcher.advance(token):
        return False
    possible = matcher.can_finish_in(budget - 1)
    matcher.rollback(1)
    return possible


def fitting(matcher: ClosingMatcher, candidates: Iterable[int], budget: int, stops: tuple[int, ...]) -> Iterator[int]:
    """Yields the `candidates` that fit the budget, then the first of the matcher's `finishing_tokens`.

    The matcher must be able to finish in `budget` tokens, so the last token yielded always fits.
    """
    for token in candidates:
        if (token in stops and matcher.is_complete) or fits(matcher, token, budget):
            yield token
    yield (matcher.finishing_tokens() or stops)[0]
