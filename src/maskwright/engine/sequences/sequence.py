"""One choice inside the engine: how much of it the model has seen, and how much its caller has."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import thread_time
from typing import NamedTuple

import torch

from maskwright.engine.errors import EngineError, GenerationError
from maskwright.engine.request import Logprob, Output, Request
from maskwright.engine.sampling.sampler import NOT_FINITE, Draw
from maskwright.engine.scheduling.batch import Chunk, Memory
from maskwright.engine.scheduling.fairness import Account
from maskwright.engine.scheduling.pages import PageKeys
from maskwright.engine.sequences.decode_state import Reply
from maskwright.engine.sequences.stats import Stopwatch
from maskwright.engine.sequences.token_tables import TokenTables
from maskwright.engine.spec_decode.drafts import Draft, Drafter
from maskwright.metrics import Metrics
from maskwright.reporting import log_failure

logger = logging.getLogger(__name__)

_SCORED_PER_PASS = 32
"""Forced tokens of one sequence that get their logprobs in one pass, since each takes a row of logits."""


class Pick(NamedTuple):
    """The token that was sampled from one row of logits, and the scores that it won among."""

    token: int
    scores: Callable[[], torch.Tensor]

    def check(self) -> None:
        if self.token == NOT_FINITE:
            raise GenerationError("non_finite_logits", "the model gave NaN or infinite logits")


class Sequence:
    """Forced tokens are in the reply before the model has seen them.

    Their logprobs come from the pass that feeds them, and they are held back until then. So a reply
    that has ended may still need a pass.
    """

    def __init__(
        self,
        request: Request,
        account: Account,
        index: int,
        seed: int,
        tables: TokenTables,
        room: int,
        send: Callable[[Output], None],
        metrics: Metrics,
    ) -> None:
        self.reply = Reply(request, tables, room)
        self.account = account
        self.has_begun = False
        self.memory = Memory()
        self.fed = 0
        """How many tokens the model has seen."""
        self.page_keys = PageKeys(self.reply.tokens, request.cache_salt)
        self.draft: Draft | None = None
        """What this pass verifies, which may be nothing. None if the pass gives it no token."""
        self.done = False
        """Whether its last output was sent, or it was aborted."""
        self._index = index
        self._seed = seed
        self._pieces = tables.pieces
        self._send = send
        self._stopwatch = Stopwatch(metrics, len(request.prompt))
        self._prompt_length = len(request.prompt)
        self._logprobs: list[Logprob] = []
        self._sent = 0
        self._cached_tokens: int | None = None

    @property
    def target(self) -> int:
        """How many tokens the model must see. Nothing needs the logits after a reply's last token."""
        return len(self.reply.tokens) - (self.reply.finish_reason is not None)

    @property
    def skippable(self) -> int:
        """How many tokens need no pass if the KV store has them already: all before the first logits."""
        return self._scored - 1  # a token's logprob is in the logits of the position before it

    @property
    def choices(self) -> int:
        """How many tokens are sampled in this pass."""
        return 0 if self.draft is None else len(self.draft.choices)

    def begin(self) -> None:
        """Sends what the guide forces before any choice is made, which may be the whole reply."""
        self.has_begun = True
        with self.guarded():
            self.reply.begin()
        self.flush()

    def start_at(self, fed: int) -> None:
        self.fed = fed
        if self._cached_tokens is None:
            self._cached_tokens = min(fed, self._prompt_length)
            self._stopwatch.start(self._cached_tokens)

    def next_chunk(self, max_tokens: int) -> Chunk:
        end = min(self.target, self.fed + max_tokens, self.skippable + _SCORED_PER_PASS)
        self.draft = Draft() if end == len(self.reply.tokens) else None
        return Chunk(self.reply.tokens, self.fed, end, max(0, end - max(self.skippable, self.fed)), self.memory)

    def adopt(self, draft: Draft, chunk: Chunk) -> Chunk:
        """`chunk`, followed by `draft`."""
        self.draft, size = draft, len(draft.tokens)
        if not size:
            return chunk
        unneeded = frozenset(chunk.end - 1 + ahead for ahead in range(size) if ahead not in draft.choices)
        return Chunk([*chunk.tokens, *draft.tokens], chunk.start, chunk.end + size, size + 1, chunk.memory, unneeded)

    def draws(self, unused: int) -> list[Draw]:
        """One for each choice, after so many for rows of logits from which no token is taken."""
        aheads = [0] * unused + (self.draft.choices if self.draft else [])
        return [Draw(self.reply.params, self._seed, len(self.reply) + ahead) for ahead in aheads]

    def commit(self, picks: list[Pick], drafter: Drafter | None) -> None:
        """Takes the tokens that were sampled at its choices, the last of `picks`, for as long as the draft holds."""
        first_choice = len(picks) - self.choices
        for pick in picks[:first_choice]:
            pick.check()
        reply, draft, start = self.reply, self.draft, self.fed
        if draft is None or self.done:
            return
        sampled, accepted = [], 0
        for ahead, pick in zip(draft.choices, picks[first_choice:], strict=True):
            if reply.finish_reason is not None or reply.tokens[start:] != draft.tokens[:ahead]:
                break
            pick.check()
            reply.extend(*pick)
            sampled.append(pick.token)
            accepted = ahead
        self.fed += accepted
        if drafter is not None:
            drafter.learn(reply, draft, sampled, accepted)

    def score(self, logits: torch.Tensor) -> None:
        """Takes the logprobs that are due from the logits of the chunk that was just fed."""
        count = self.reply.params.logprobs
        if count is None or self.done or not len(logits):
            return
        tokens = self.reply.tokens[self._scored : self._scored + len(logits)]
        logprobs = logits.float().log_softmax(-1)
        own = logprobs[range(len(tokens)), tokens].tolist()
        top_values, top_tokens = (part.tolist() for part in logprobs.topk(min(count, logits.shape[1])))
        read = self._pieces.read
        for token, logprob, values, others in zip(tokens, own, top_values, top_tokens, strict=True):
            top = tuple(Logprob(other, read(other), value) for other, value in zip(others, values, strict=True))
            self._logprobs.append(Logprob(token, read(token), logprob, top))

    def flush(self) -> None:
        """Sends what is new, once it has its logprobs."""
        reply = self.reply
        ended = reply.finish_reason is not None
        if self.done or self._scored < len(reply.tokens) or (self._sent == len(reply) and not ended):
            return
        output = Output(
            self._index,
            reply.text.take(final=ended),
            tuple(reply.tokens[self._prompt_length + self._sent :]),
            tuple(reply.forced[self._sent :]),
            tuple(self._logprobs[self._sent :]),
        )
        if ended:
            output = replace(
                output,
                finish_reason=reply.finish_reason,
                stop_reason=reply.stop_reason,
                complete=reply.complete,
                closed_early=reply.closed_early,
                cached_tokens=self._cached_tokens or 0,
                warnings=tuple(reply.warnings),
            )
        self._sent, self.done = len(reply), ended
        self._stopwatch.lap(output)
        self._send(output)

    def fail(self, error: EngineError) -> None:
        if not self.done:
            self.done = True
            self._send(Output(self._index, warnings=tuple(self.reply.warnings), error=error))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever the guide raises in this block fails this sequence and no other, and its time is charged."""
        began = thread_time()
        try:
            yield
        except GenerationError as error:
            self.fail(error)
        except Exception as cause:
            log_failure(logger, "a guide failed", cause)
            self.fail(GenerationError("guide_failed", f"the guide failed: {cause}"))
        finally:
            self.account.guide_s += thread_time() - began

    @property
    def _scored(self) -> int:
        """How many tokens need no logprob, or have theirs."""
        if self.reply.params.logprobs is None:
            return len(self.reply.tokens)
        return self._prompt_length + len(self._logprobs)
