"""Drafts what a reply may say next, so that one pass can verify several tokens.

A draft never changes a reply: each token is still sampled from its own logits, mask and noise, and
the draft only decides whether the logits for the next one are there already.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from maskwright.engine.sequences.decode_state import DecodeState
from maskwright.engine.spec_decode.prompt_lookup import Guess
from maskwright.metrics import Metrics

MAX_DRAFT = 15
"""Tokens, the forced ones included."""

_PASS_COST = {"cpu": 12.0, "cuda": 100.0}
"""What a pass costs beyond its tokens, in tokens: about the device's arithmetic over its memory bandwidth."""
_EMA_WEIGHT = 1 / 32


@dataclass
class Draft:
    """Guessed tokens, each followed by those that the guide would then force."""

    tokens: list[int] = field(default_factory=list)
    sample_offsets: list[int] = field(default_factory=lambda: [0])
    """The numbers of its tokens after which one is sampled."""
    guesses: list[Guess] = field(default_factory=list)
    """What is expected at each choice. The last may not have been worth drafting."""


class Drafter:
    """Drafts as far as the chance of being right pays for the tokens.

    It learns the chances from every guess, drafted or not, so it switches off and on by itself.
    """

    def __init__(self, device_type: str, metrics: Metrics) -> None:
        self._metrics = metrics
        self._pass_cost = _PASS_COST[device_type]
        self._acceptance_rates: defaultdict[Hashable, float] = defaultdict(lambda: 0.5)

    def propose(self, state: DecodeState, max_tokens: int, batch_size: int) -> Draft:
        """A draft of at most `max_tokens` tokens, for a pass that so many `batch_size` share."""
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
        """`sampled` are the tokens at the draft's choices, as far as it held."""
        self._metrics.drafted.inc(len(draft.tokens))
        self._metrics.accepted.inc(accepted)
        for guess, token in zip(draft.guesses, sampled, strict=False):
            bucket = _bucket(state, guess)
            self._acceptance_rates[bucket] += _EMA_WEIGHT * ((token == guess.token) - self._acceptance_rates[bucket])


def _bucket(state: DecodeState, guess: Guess) -> Hashable:
    return guess.source, state.is_guided, state.params.temperature < 0.5
