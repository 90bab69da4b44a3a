"""Per-sequence guide state: the matcher, plus jump-forward, rollback and closing where it supports them."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import cast

import torch

from maskwright.engine.errors import GenerationError
from maskwright.engine.sampling.closing import ClosingMatcher, best_fitting, fits
from maskwright.engine.sampling.jump_forward import CONTEXT_TOKENS, Retokenizer
from maskwright.guided import Vocabulary
from maskwright.guided.masks import edited
from maskwright.guided.protocol import Closes, Forces, Guide, RollsBack


class GuideState:
    """Tracks an output of at most `budget` tokens. With `close`, steers it to be complete within that budget."""

    def __init__(
        self, guide: Guide, vocabulary: Vocabulary, retokenizer: Retokenizer | None, budget: int, close: bool
    ) -> None:
        self.matcher = matcher = guide.matcher()
        self.closed_early = False
        self.rolls_back = isinstance(matcher, RollsBack)
        self._close = close
        self._retokenizer = retokenizer if isinstance(matcher, Forces) else None
        self._guide = guide
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        self._trailing = (matcher, -1)
        self._needed_at: dict[int, int] = {}
        self.reset_budget(budget)

    def reset_budget(self, budget: int) -> None:
        """Sets the budget of the whole output, the tokens so far included."""
        matcher = self.matcher
        self._budget = budget
        self.budget_too_small = isinstance(matcher, Closes) and not matcher.can_finish_in(self._left)
        can_close = self._close and isinstance(matcher, Closes) and not self.budget_too_small
        self._closer = cast(ClosingMatcher, matcher) if can_close else None

    @property
    def needed(self) -> int:
        """Tokens needed to complete the output, or 0 if closing is off."""
        return len(self._closer.finishing_tokens()) if self._closer else 0

    @property
    def is_overworked(self) -> bool:
        """Whether a mask exceeded the guide's work limit, so that the guide now allows only its own completion."""
        return bool(getattr(self.matcher, "is_overworked", False))

    @property
    def must_stop(self) -> bool:
        """Whether the output is complete and only EOS is allowed."""
        return self.matcher.is_complete and not edited(self.matcher.mask(), refuse=self._vocabulary.stop_ids).any()

    def try_token(self, token: int) -> bool:
        if allowed := self.matcher.advance(token):
            self._tokens.append(token)
        return allowed

    def advance(self, token: int) -> None:
        if not self.try_token(token):
            raise GenerationError("guide_failed", f"the guide refused the token {token} after it had allowed it")

    def rollback_to(self, length: int) -> None:
        if length < len(self._tokens):
            cast(RollsBack, self.matcher).rollback(len(self._tokens) - length)
            del self._tokens[length:]

    @property
    def can_revise(self) -> bool:
        return self._retokenizer is not None and isinstance(self.matcher, Closes)

    def ending(self) -> bytes:
        """A shortest known completion."""
        return self._vocabulary.decode(cast(Closes, self.matcher).finishing_tokens())

    def replacement(self, length: int, text: bytes) -> list[int] | None:
        """The tokens of `text`, if it may follow the first `length` tokens and fits the budget. It changes nothing."""
        assert self._retokenizer
        tokens = self._retokenizer.encode(text, self._tokens[max(0, length - CONTEXT_TOKENS) : length])
        if not tokens or self._vocabulary.decode(tokens) != text or length + len(tokens) > self._budget:
            return None
        replaced = self._tokens[length:]
        self.rollback_to(length)
        is_valid = all(map(self.try_token, tokens)) and (not self._closer or self._closer.can_finish_in(self._left))
        self.rollback_to(length)
        for token in replaced:
            self.advance(token)
        return tokens if is_valid else None

    def allows(self, token: int | None) -> bool:
        return token is not None and bool(int(self.matcher.mask()[token >> 5]) >> (token & 31) & 1)

    def within_budget(self, token: int, scores: Callable[[], torch.Tensor], stops: Collection[int]) -> int:
        """Returns `token` if the output can still complete within the budget, else the best token that lets it."""
        if self._closer is None or token in stops or fits(self._closer, token, self._left):
            return token
        self.closed_early = True
        all_stops = (*self._vocabulary.stop_ids, *stops)
        best = best_fitting(self._closer, scores(), self._left, all_stops)
        return (self._closer.finishing_tokens() or all_stops)[0] if best is None else best

    def shrink_budget(self, spare: int = 0) -> int:
        """Shrinks the budget to the tokens so far plus `needed` and `spare`, and returns it."""
        self._budget = min(self._budget, len(self._tokens) + self.needed + spare)
        return self._budget

    def is_loop_required(self, period: int) -> bool:
        """Whether the constraint itself may require a repetition of `period` tokens, as `minItems` can.

        Called repeatedly while the output repeats. True as long as each repeat reduces the tokens needed to finish.
        """
        if self._closer is None:
            return False
        needed = self._needed_at[len(self._tokens)] = self.needed
        same_phase = (at for at in reversed(self._needed_at) if (len(self._tokens) - at) % period == 0)
        earlier = next(islice(same_phase, 1, None), None)
        return needed > period and (earlier is None or needed < self._needed_at[earlier])

    @property
    def has_forced_bytes(self) -> bool:
        return self._retokenizer is not None and bool(cast(Forces, self.matcher).forced_bytes())

    def forced_tokens(self) -> Iterator[int]:
        """Yields the jump-forward tokens. The caller must advance by each one before taking the next."""
        written = -1
        while (
            self._retokenizer and written < len(self._tokens) and (forced := cast(Forces, self.matcher).forced_bytes())
        ):
            written = len(self._tokens)
            for token in self._retokenizer.retokenize(self.matcher, forced, self._tokens[-CONTEXT_TOKENS:]):
                if self._closer is not None and not fits(self._closer, token, self._left):
                    return
                yield token

    def likely_forced_token(self) -> int | None:
        """Returns the likely next token when bytes are forced but jump-forward left their tokenization to the model."""
        if self._retokenizer and (forced := cast(Forces, self.matcher).forced_bytes()):
            return self._retokenizer.first_token(forced, self._tokens[-CONTEXT_TOKENS:])
        return None

    def accepts(self, text: str) -> bool:
        """Whether `text`, a prefix of the output that may end inside a token, satisfies the constraint.

        Uses a second matcher that resumes from the last call, so checking ever longer prefixes takes linear time.
        """
        matcher, read = self._trailing
        if not 0 <= read <= len(text):
            matcher, read = self._guide.matcher(), 0
        tokens = self._vocabulary.encode(text[read:])
        followed = tokens is not None and all(map(matcher.advance, tokens))
        self._trailing = (matcher, len(text) if followed else -1)
        return followed and matcher.is_complete

    @property
    def _left(self) -> int:
        return self._budget - len(self._tokens)
