"""Keeps a text finishable within its budget."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import torch

from maskwright.guided.protocol import Closes, Matcher

CANDIDATES = 48
"""How many of the best tokens are tried before the guide's own way to finish is taken."""


class ClosingMatcher(Matcher, Closes, Protocol):
    """A matcher that can close."""


def best_tokens(scores: torch.Tensor) -> list[int]:
    """The best few tokens that a row of masked scores allows, best first."""
    values, tokens = scores.topk(min(CANDIDATES, len(scores)))
    return tokens[values > -torch.inf].tolist()


def fits(matcher: ClosingMatcher, token: int, budget: int) -> bool:
    """Whether the text can go on with `token` and be complete within `budget` tokens, that one included."""
    if not matcher.advance(token):
        return False
    possible = matcher.can_finish_in(budget - 1)
    matcher.rollback(1)
    return possible


def fitting(matcher: ClosingMatcher, candidates: Iterable[int], budget: int, stops: tuple[int, ...]) -> Iterator[int]:
    """Those of `candidates` that fit, then the next token of the guide's own way to finish.

    So it yields at least one, given that the matcher can finish in `budget` tokens.
    """
    for token in candidates:
        if (token in stops and matcher.is_complete) or fits(matcher, token, budget):
            yield token
    yield (matcher.finishing_tokens() or stops)[0]
