"""Fair sharing of the batch between requests. It affects only timing, never a request's output."""

from dataclasses import dataclass, field
from itertools import count
from time import monotonic

_HEAVY_DIVISOR = 8
"""Under contention, a request that has used a full batch of tokens gets at most 1/8 of each later batch."""
_MAX_GUIDE_S_PER_STEP = 0.25
"""Beyond its first, a request gets only as many sequences in a step as its guide can process in this time."""
_SLOW_GUIDE_S = 0.01
"""A guide that takes longer than this per sequence and step is throttled. A cached mask takes microseconds."""


@dataclass(eq=False)
class RequestShare:
    """One request's resource usage, for fair scheduling. All its prompts and choices are charged to it."""

    arrival: int = field(default_factory=count().__next__)
    tokens: int = 0
    guide_s: float = 0.0
    """CPU time spent on this request in the current step, outside the forward pass."""
    usual_s: float = 0.0
    """`guide_s` per sequence, in the last step that scheduled this request."""
    timed_passes: int = field(default=0, init=False)
    """For how many more passes `guide_s` is kept. The CPU clock is too slow to read for guides that seem fast."""
    pass_tokens: int = field(default=0, init=False)
    pass_sequences: int = field(default=0, init=False)


class TokenBudget:
    """Divides the token budget of each forward pass between requests.

    Guides run on the engine thread and block the whole batch. After slow guides take t seconds in a step, their
    requests are skipped for the next t seconds, which leaves the others at least half of the engine's time.
    """

    def __init__(self, pass_tokens: int) -> None:
        self.left = self._pass_tokens = self._heavy_tokens = pass_tokens
        """Tokens still available in this pass."""
        self.is_throttling = False
        """Whether requests with slow guides are skipped in this pass."""
        self._throttle_until = 0.0
        self._scheduled: list[RequestShare] = []

    def begin_pass(self, requests: int) -> None:
        """Charges the last step's usage to its requests, and resets the budget for `requests` active requests."""
        slow_s = 0.0
        for share in self._scheduled:
            share.tokens += share.pass_tokens
            if share.timed_passes:
                share.timed_passes -= 1
                share.usual_s = share.guide_s / share.pass_sequences
                slow_s += share.guide_s if share.usual_s > _SLOW_GUIDE_S else 0
                share.guide_s = 0.0
            share.pass_tokens = share.pass_sequences = 0
        self._scheduled.clear()
        now = monotonic()
        self._throttle_until = max(self._throttle_until, now + slow_s)
        self.is_throttling = now < self._throttle_until
        self.left = self._pass_tokens
        self._heavy_tokens = max(1, self.left // _HEAVY_DIVISOR) if requests > 1 else self.left

    def available(self, share: RequestShare) -> int:
        """Returns how many tokens another sequence of `share` may schedule in this pass."""
        if share.timed_passes:
            sequences = share.pass_sequences
            is_out_of_time = sequences and share.guide_s + (sequences + 1) * share.usual_s > _MAX_GUIDE_S_PER_STEP
            if is_out_of_time or (self.is_throttling and share.usual_s > _SLOW_GUIDE_S):
                return 0
        left, allowance = self.left, self._heavy_tokens - share.pass_tokens
        return left if left <= allowance or share.tokens < self._pass_tokens else max(0, allowance)

    def take(self, share: RequestShare, tokens: int) -> None:
        """Records that a sequence of `share` was scheduled with `tokens` tokens."""
        if not share.pass_sequences:
            self._scheduled.append(share)
        self.left -= tokens
        share.pass_tokens += tokens
        share.pass_sequences += 1
