"""Closing: steers a constrained output so that it is complete before its token budget runs out."""

from collections.abc import Collection
from typing import Protocol

import torch

from maskwright.guided.masks import allowed, edited
from maskwright.guided.protocol import Closes, MasksWithin, Matcher


class ClosingMatcher(Matcher, Closes, Protocol):
    """A matcher that also implements `Closes`."""


def fits(matcher: ClosingMatcher, token: int, budget: int) -> bool:
    """Whether `token` is allowed and the output can still complete within `budget` tokens, including `token`."""
    if not matcher.advance(token):
        return False
    possible = matcher.can_finish_in(budget - 1)
    matcher.rollback(1)
    return possible


def best_fitting(matcher: ClosingMatcher, scores: torch.Tensor, budget: int, stops: Collection[int]) -> int | None:
    """The token with the highest masked score among those that fit `budget`. None if all of those are masked."""
    stops = stops if matcher.is_complete else ()
    if isinstance(matcher, MasksWithin):
        fitting = torch.from_numpy(allowed(edited(matcher.mask_within(budget), allow=stops), len(scores)))
        score, token = scores.where(fitting.to(scores.device), -torch.inf).max(-1)
        return int(token) if score > -torch.inf else None
    ranked, tokens = scores.sort(descending=True, stable=True)
    candidates: list[int] = tokens[ranked > -torch.inf].tolist()
    return next((each for each in candidates if each in stops or fits(matcher, each, budget)), None)
