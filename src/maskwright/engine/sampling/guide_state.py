"""One choice's way through its guide: the matcher, and whichever optional abilities it has."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import cast

import torch

from maskwright.engine.errors import GenerationError
from maskwright.engine.sampling.closing import ClosingMatcher, best_tokens, fits, fitting
from maskwright.engine.sampling.jump_forward import CONTEXT_TOKENS, Retokenizer
from maskwright.guided import Vocabulary
from maskwright.guided.masks import edited
from maskwright.guided.protocol import Closes, Forces, Guide, RollsBack


class GuideState:
    """Follows a reply of at most `budget` tokens. With `close`, it sees that the text is complete by then."""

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
        """Sets the budget anew, before the first token."""
        matcher = self.matcher
        self._budget = budget
        self.budget_too_small = isinstance(matcher, Closes) and not matcher.can_finish_in(budget)
        can_close = self._close and isinstance(matcher, Closes) and not self.budget_too_small
        self._closer = cast(ClosingMatcher, matcher) if can_close else None

    @property
    def needed(self) -> int:
        """How many tokens finishing takes, where it can close."""
        return len(self._closer.finishing_tokens()) if self._closer else 0

    @property
    def must_stop(self) -> bool:
        """Whether nothing but a stop token may follow."""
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

    def within_budget(self, token: int, scores: Callable[[], torch.Tensor], stops: Collection[int]) -> int:
        """The sampled `token`; or, if the text could not be finished after it, the best one that can."""
        if self._closer is None or token in stops or fits(self._closer, token, self._left):
            return token
        self.closed_early = True
        return next(fitting(self._closer, best_tokens(scores()), self._left, (*self._vocabulary.stop_ids, *stops)))

    def shrink_budget(self) -> int:
        """Cuts the budget to what finishing takes, or to the tokens so far if it cannot close. Returns the budget."""
        self._budget = min(self._budget, len(self._tokens) + self.needed)
        return self._budget

    def is_loop_required(self, period: int) -> bool:
        """Whether a loop of `period` tokens may be the constraint's own demand, as under `minItems`.

        It is asked as the loop goes on, and says so while each round leaves less that must be written.
        """
        if self._closer is None:
            return False
        needed = self._needed_at[len(self._tokens)] = self.needed
        same_phase = (at for at in reversed(self._needed_at) if (len(self._tokens) - at) % period == 0)
        earlier = next(islice(same_phase, 1, None), None)
        return needed > period and (earlier is None or needed < self._needed_at[earlier])

    def forced_tokens(self) -> Iterator[int]:
        """The tokens that need no choice. The caller advances by each in turn."""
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
        """The likely next token where text is forced, but its spelling was left to the model."""
        if self._retokenizer and (forced := cast(Forces, self.matcher).forced_bytes()):
            return self._retokenizer.first_token(forced, self._tokens[-CONTEXT_TOKENS:])
        return None

    def accepts(self, text: str) -> bool:
        """Whether `text`, which the reply starts with and which may end inside a token, is complete.

        A second matcher trails the first, so that asking about ever longer texts takes linear time.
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
