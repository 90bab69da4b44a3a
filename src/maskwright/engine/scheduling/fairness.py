"""Keeps one request from taking the engine from the others. None of this changes a reply."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from time import monotonic

_HEAVY_DIVISOR = 8
"""Among others, a request that has had a whole pass's tokens gets only this part of each further pass."""
_MAX_GUIDE_S_PER_STEP = 0.25
"""A request brings no more sequences to a step than its guide can serve in this time."""
_SLOW_GUIDE_S = 0.01
"""For one sequence and step. A mask that is looked up takes microseconds."""


@dataclass(eq=False)
class RequestShare:
    """What one request has had of the engine. All its prompts and choices share it."""

    arrival: int = field(default_factory=count().__next__)
    tokens: int = 0
    guide_s: float = 0.0
    """Processor time in this step, outside the forward pass."""
    usual_s: float = 0.0
    """The same for one of its sequences, in the last step that had any."""


class TokenBudget:
    """Divides each pass between the accounts.

    Guides run on the engine's thread, so the batch waits for them. After a step in which costly ones
    took some time, those sit out for as long, which leaves the others at least half of the engine.
    """

    def __init__(self, pass_tokens: int) -> None:
        self.left = self._pass_tokens = self._heavy_tokens = pass_tokens
        """Tokens that the pass still has room for."""
        self.is_throttling = False
        """Whether costly guides sit this pass out."""
        self._throttle_until = 0.0
        self._tokens: Counter[RequestShare] = Counter()
        self._sequences: Counter[RequestShare] = Counter()

    def begin_pass(self, requests: int) -> None:
        """Settles the last step, and starts to divide the next between so many accounts."""
        slow_s = 0.0
        for share, sequences in self._sequences.items():
            share.tokens += self._tokens[share]
            share.usual_s = share.guide_s / sequences
            slow_s += share.guide_s if share.usual_s > _SLOW_GUIDE_S else 0
            share.guide_s = 0.0
        self._tokens.clear()
        self._sequences.clear()
        now = monotonic()
        self._throttle_until = max(self._throttle_until, now + slow_s)
        self.is_throttling = now < self._throttle_until
        self.left = self._pass_tokens
        self._heavy_tokens = max(1, self.left // _HEAVY_DIVISOR) if requests > 1 else self.left

    def available(self, share: RequestShare) -> int:
        """The tokens that one more sequence of `share` may have in this pass."""
        sequences = self._sequences[share]
        is_out_of_time = sequences and share.guide_s + (sequences + 1) * share.usual_s > _MAX_GUIDE_S_PER_STEP
        if is_out_of_time or (self.is_throttling and share.usual_s > _SLOW_GUIDE_S):
            return 0
        if share.tokens < self._pass_tokens:
            return self.left
        return min(self.left, self._heavy_tokens - self._tokens[share])

    def take(self, share: RequestShare, tokens: int) -> None:
        """One more sequence of `share` is at work in this step."""
        self.left -= tokens
        self._tokens[share] += tokens
        self._sequences[share] += 1
