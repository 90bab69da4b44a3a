"""Builds drafts for speculative decoding, so that one forward pass can verify several tokens.

A draft never changes the output. Each token is still sampled from its own logits, mask and noise; a matching draft
token only means that the next position's logits are already computed.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from maskwright.engine.sequences.decode_state import DecodeState
from maskwright.engine.spec_decode.prompt_lookup import Guess
from maskwright.metrics import Metrics

MAX_DRAFT = 15
"""Maximum tokens in a draft, including forced ones."""

_PASS_COST = {"cpu": 12.0, "cuda": 100.0}
"""Fixed cost of a forward pass, in tokens: roughly the device's ratio of compute to memory bandwidth."""
MAX_BATCH = 48
"""In a larger batch, looking for drafts costs more host time than they could save."""
_EMA_WEIGHT = 1 / 32


@dataclass
class Draft:
    """Guessed tokens, each followed by those that the guide would then force."""

    tokens: list[int] = field(default_factory=list)
    sample_offsets: list[int] = field(default_factory=lambda: [0])
    """The offsets at which a token is sampled: `n` means after `tokens[:n]`."""
    guesses: list[Guess] = field(default_factory=list)
    """The guess at each sample offset. The last may be absent from `tokens`, if it was not worth drafting."""


NO_DRAFT = Draft()
"""For a pass that samples one token. It is shared, so it must not be changed."""


class Drafter:
    """Extends a draft while its expected saving exceeds the expected cost of rejected tokens.

    Acceptance rates are moving averages over all guesses, drafted or not, so speculation turns itself off and on.
    """

    def __init__(self, device_type: str, metrics: Metrics) -> None:
        self._metrics = metrics
        self._pass_cost = _PASS_COST[device_type]
        self._acceptance_rates: defaultdict[Hashable, float] = defaultdict(lambda: 0.5)

    def propose(self, state: DecodeState, max_tokens: int, batch_size: int) -> Draft:
        """Returns a draft of at most `max_tokens` tokens, for a batch of `batch_size` sequences."""
        draft, acceptance = Draft(), 1.0
        with state.speculating():
            while guess := state.guess(draft.tokens):
                run = state.try_draft_token(guess.token, len(draft.tokens))
                if run is None:
                    break
                draft.guesses.append(guess)
                acceptance *= self._acceptance_rates[_bucket(state, guess)]
                is_worthwhile = acceptance * self._pass_cost / batch_size > (1 - acceptance) * len(run)
                if not is_worthwhile or len(draft.tokens) + len(run) > min(max_tokens, MAX_DRAFT):
                    break
                draft.tokens += run
                draft.sample_offsets.append(len(draft.tokens))
        return draft

    def record_acceptance(self, state: DecodeState, draft: Draft, sampled: list[int], accepted: int) -> None:
        """Updates metrics and acceptance rates. `sampled` has the tokens sampled up to the first rejection."""
        self._metrics.drafted.inc(len(draft.tokens))
        self._metrics.accepted.inc(accepted)
        for guess, token in zip(draft.guesses, sampled, strict=False):
            bucket = _bucket(state, guess)
            self._acceptance_rates[bucket] += _EMA_WEIGHT * ((token == guess.token) - self._acceptance_rates[bucket])


def _bucket(state: DecodeState, guess: Guess) -> Hashable:
    return guess.source, state.is_guided, state.params.temperature < 0.5
