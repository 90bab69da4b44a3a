"""One sequence of a request: which of its tokens are computed, and which outputs were sent."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import thread_time
from typing import NamedTuple

import torch

from maskwright.engine.errors import EngineError, GenerationError
from maskwright.engine.request import Logprob, Output, Request
from maskwright.engine.sampling.sampler import NOT_FINITE, SamplingInput
from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.fairness import RequestShare
from maskwright.engine.scheduling.pages import PrefixHashes
from maskwright.engine.sequences.decode_state import DecodeState
from maskwright.engine.sequences.stats import SequenceStats
from maskwright.engine.sequences.token_tables import TokenTables
from maskwright.engine.spec_decode.drafts import Draft, Drafter
from maskwright.metrics import Metrics
from maskwright.reporting import log_failure

logger = logging.getLogger(__name__)

_SCORED_PER_PASS = 32
"""Maximum forced tokens per sequence that get logprobs in one pass, since each needs a row of logits."""


class SampledToken(NamedTuple):
    """A sampled token, and a function that computes the scores it was sampled from."""

    token: int
    scores: Callable[[], torch.Tensor]

    def check(self) -> None:
        if self.token == NOT_FINITE:
            raise GenerationError("non_finite_logits", "the model gave NaN or infinite logits")


class Sequence:
    """The scheduler's unit of work: one of a request's `n` samples.

    Forced tokens are appended before the model has computed them. If logprobs are requested, their output is held back
    until the forward pass that computes them, so a finished sequence may still need a pass.
    """

    def __init__(
        self,
        request: Request,
        share: RequestShare,
        index: int,
        seed: int,
        tables: TokenTables,
        room: int,
        send: Callable[[Output], None],
        metrics: Metrics,
    ) -> None:
        self.state = DecodeState(request, tables, room)
        self.share = share
        self.has_begun = False
        self.cache_state = CacheState()
        self.num_computed_tokens = 0
        """How many tokens are in the KV cache."""
        self.prefix_hashes = PrefixHashes(self.state.tokens, request.cache_salt)
        self.draft: Draft | None = None
        """The draft that this pass verifies, possibly empty. None if this pass samples nothing, as in mid-prefill."""
        self.done = False
        """Whether its last output was sent, or it was aborted."""
        self._index = index
        self._seed = seed
        self._pieces = tables.pieces
        self._send = send
        self._stats = SequenceStats(metrics, len(request.prompt))
        self._prompt_length = len(request.prompt)
        self._logprobs: list[Logprob] = []
        self._sent = 0
        self._cached_tokens: int | None = None

    @property
    def target(self) -> int:
        """How many tokens must be computed. A finished output's last token is excluded: nothing reads its logits."""
        return len(self.state.tokens) - (self.state.finish_reason is not None)

    @property
    def skippable(self) -> int:
        """How many tokens may come from the prefix cache: all before the first position that needs logits."""
        return self._scored - 1  # a token's logprob is in the logits of the position before it

    @property
    def num_samples(self) -> int:
        """How many tokens are sampled in this pass."""
        return 0 if self.draft is None else len(self.draft.sample_offsets)

    def begin(self) -> None:
        """Starts the guide and sends the tokens that it forces before the first sample, possibly the whole output."""
        self.has_begun = True
        with self.guarded():
            self.state.begin()
        self.flush()

    def start_at(self, num_computed_tokens: int) -> None:
        self.num_computed_tokens = num_computed_tokens
        if self._cached_tokens is None:
            self._cached_tokens = min(num_computed_tokens, self._prompt_length)
            self._stats.start(self._cached_tokens)

    def next_chunk(self, max_tokens: int) -> Chunk:
        end = min(self.target, self.num_computed_tokens + max_tokens, self.skippable + _SCORED_PER_PASS)
        self.draft = Draft() if end == len(self.state.tokens) else None
        return Chunk(
            self.state.tokens,
            self.num_computed_tokens,
            end,
            max(0, end - max(self.skippable, self.num_computed_tokens)),
            self.cache_state,
        )

    def append_draft(self, draft: Draft, chunk: Chunk) -> Chunk:
        """Sets this pass's draft, and returns `chunk` extended by its tokens."""
        self.draft, size = draft, len(draft.tokens)
        if not size:
            return chunk
        unneeded = frozenset(chunk.end - 1 + offset for offset in range(size) if offset not in draft.sample_offsets)
        return Chunk(
            [*chunk.tokens, *draft.tokens], chunk.start, chunk.end + size, size + 1, chunk.cache_state, unneeded
        )

    def sampling_inputs(self, unused: int) -> list[SamplingInput]:
        """Returns one input per logits row. The first `unused` rows only give logprobs."""
        offsets = [0] * unused + (self.draft.sample_offsets if self.draft else [])
        return [SamplingInput(self.state.params, self._seed, len(self.state) + offset) for offset in offsets]

    def commit(self, samples: list[SampledToken], drafter: Drafter | None) -> None:
        """Verifies the draft: appends sampled tokens up to and including the first that differs from it.

        `samples` has one entry per logits row. Only the last `num_samples` are used; the rest are checked for NaN.
        """
        first_sample = len(samples) - self.num_samples
        for sample in samples[:first_sample]:
            sample.check()
        state, draft, start = self.state, self.draft, self.num_computed_tokens
        if draft is None or self.done:
            return
        sampled, accepted = [], 0
        for offset, sample in zip(draft.sample_offsets, samples[first_sample:], strict=True):
            if state.finish_reason is not None or state.tokens[start:] != draft.tokens[:offset]:
                break
            sample.check()
            state.extend(*sample)
            sampled.append(sample.token)
            accepted = offset
        self.num_computed_tokens += accepted
        if drafter is not None:
            drafter.record_acceptance(state, draft, sampled, accepted)

    def score(self, logits: torch.Tensor) -> None:
        """Computes pending logprobs from the logits of the chunk that just ran."""
        count = self.state.params.logprobs
        if count is None or self.done or not len(logits):
            return
        tokens = self.state.tokens[self._scored : self._scored + len(logits)]
        logprobs = logits.float().log_softmax(-1)
        own = logprobs[range(len(tokens)), tokens].tolist()
        top_values, top_tokens = (part.tolist() for part in logprobs.topk(min(count, logits.shape[1])))
        read = self._pieces.read
        for token, logprob, values, others in zip(tokens, own, top_values, top_tokens, strict=True):
            top = tuple(Logprob(other, read(other), value) for other, value in zip(others, values, strict=True))
            self._logprobs.append(Logprob(token, read(token), logprob, top))

    def flush(self) -> None:
        """Sends the new output, unless some of its logprobs are still pending."""
        state = self.state
        ended = state.finish_reason is not None
        if self.done or self._scored < len(state.tokens) or (self._sent == len(state) and not ended):
            return
        output = Output(
            self._index,
            state.text.take(final=ended),
            tuple(state.tokens[self._prompt_length + self._sent :]),
            tuple(state.forced[self._sent :]),
            tuple(self._logprobs[self._sent :]),
        )
        if ended:
            output = replace(
                output,
                finish_reason=state.finish_reason,
                stop_reason=state.stop_reason,
                complete=state.complete,
                closed_early=state.closed_early,
                cached_tokens=self._cached_tokens or 0,
                warnings=tuple(state.warnings),
            )
        self._sent, self.done = len(state), ended
        self._stats.record(output)
        self._send(output)

    def fail(self, error: EngineError) -> None:
        if not self.done:
            self.done = True
            self._send(Output(self._index, warnings=tuple(self.state.warnings), error=error))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Fails only this sequence if the block raises, and charges the block's CPU time to the request."""
        began = thread_time()
        try:
            yield
        except GenerationError as error:
            self.fail(error)
        except Exception as cause:
            log_failure(logger, "a guide failed", cause)
            self.fail(GenerationError("guide_failed", f"the guide failed: {cause}"))
        finally:
            self.share.guide_s += thread_time() - began

    @property
    def _scored(self) -> int:
        """The index of the first token whose logprob is pending, or the sequence length if there is none."""
        if self.state.params.logprobs is None:
            return len(self.state.tokens)
        return self._prompt_length + len(self._logprobs)
