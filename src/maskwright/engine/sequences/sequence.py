"""One sequence of a request: which of its tokens are computed, and which outputs were sent."""

import logging
from collections.abc import Callable
from dataclasses import replace
from math import nan
from time import perf_counter, thread_time

import torch

from maskwright.engine.errors import EngineError, GenerationError
from maskwright.engine.request import Logprob, Output, Request
from maskwright.engine.sampling.sampler import SampledToken, SamplingInput
from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.fairness import RequestShare
from maskwright.engine.scheduling.pages import PrefixHashes
from maskwright.engine.sequences.decode_state import DecodeState
from maskwright.engine.sequences.json_state import JsonState
from maskwright.engine.sequences.stats import SequenceStats, StepStats
from maskwright.engine.sequences.token_tables import TokenTables
from maskwright.engine.spec_decode.drafts import NO_DRAFT, Draft, Drafter
from maskwright.reporting import log_failure

logger = logging.getLogger(__name__)

_SCORED_PER_PASS = 32
"""Maximum forced tokens per sequence that get logprobs in one pass, since each needs a row of logits."""
_SEEMS_SLOW_S = 0.0005
_TIMED_PASSES = 16
"""After guide work that takes this long on the wall clock, its request's CPU time is measured for so many passes."""
_NONE: frozenset[int] = frozenset()


class Sequence:
    """The scheduler's unit of work: one of a request's `n` samples.

    Forced tokens are appended before the model has computed them. If logprobs are requested, their output is held back
    until the forward pass that computes them, so a finished sequence may still need a pass. So may one with a probe.

    `with sequence:` fails only this sequence if the block raises, and charges the block's CPU time to its request.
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
        stats: StepStats,
        adapter: int = 0,
    ) -> None:
        self.state = (DecodeState if request.json is None else JsonState)(request, tables, room)
        self.share = share
        self.has_begun = False
        self.cache_state = CacheState()
        self.num_computed_tokens = 0
        """How many tokens are in the KV cache."""
        salt = repr((request.cache_salt, adapter)).encode()
        self.images = tuple(replace(image, digest=image.digest + salt) for image in request.images)
        """Their digests are salted, since they also key the image encoder's cache."""
        self.prefix_hashes = PrefixHashes(self.state.tokens, salt, request.images)
        self.draft: Draft | None = None
        """The draft that this pass verifies, possibly empty. None if this pass samples nothing, as in mid-prefill."""
        self.sits_out = False
        """Whether it must not be scheduled, because its last pass is still in flight."""
        self.done = False
        """Whether its last output was sent, or it was aborted."""
        self._drafter: Drafter | None = None
        self._adapter = adapter
        self._index = index
        self._seed = seed
        self._pieces = tables.pieces
        self._send = send
        self._stats = SequenceStats(stats, len(request.prompt), index == 0)
        self.has_logprobs = request.params.logprobs is not None
        self._is_streamed = request.streamed or self.has_logprobs
        self._began, self._began_cpu = 0.0, 0.0
        self._prompt_length = len(request.prompt)
        self._first_scored = 0 if request.prompt_logprobs else self._prompt_length
        first = request.prompt[0]
        self._logprobs = [Logprob(first, tables.pieces.read(first), nan)] if request.prompt_logprobs else []
        self._sent = 0
        self._cached_tokens: int | None = None

    @property
    def target(self) -> int:
        """How many tokens must be computed. A finished output's last token is excluded: nothing reads its logits."""
        return len(self.state.tokens) - (self.state.finish_reason is not None)

    @property
    def skippable(self) -> int:
        """How many tokens come before the first position that needs logits."""
        return min(self._scored, self.state.probe or self._scored) - 1  # a token's logits are at the position before it

    @property
    def shareable(self) -> int:
        """How many tokens may be in pages of the prefix cache, which are read-only: those that no rewind reaches."""
        settled = self.state.settled
        return settled if settled == len(self.state.tokens) else settled - 1

    def begin(self) -> None:
        """Starts the guide and sends the tokens that it forces before the first sample, possibly the whole output."""
        self.has_begun = True
        with self:
            self.state.begin()
        self.flush()

    def start_at(self, num_computed_tokens: int) -> None:
        self.num_computed_tokens = num_computed_tokens
        if self._cached_tokens is None:
            self._cached_tokens = min(num_computed_tokens, self._prompt_length)
            self._stats.start(self._cached_tokens)

    def to_image_end(self, tokens: int) -> int:
        """Rounds up the size of the next chunk, so that it does not end inside an image."""
        end = self.num_computed_tokens + tokens
        return (
            next((image.end for image in self.images if image.start < end < image.end), end) - self.num_computed_tokens
        )

    def next_chunk(self, max_tokens: int) -> Chunk:
        state, start, unneeded = self.state, self.num_computed_tokens, _NONE
        length = len(state.tokens)
        if self.has_logprobs or state.probe is not None or state.finish_reason is not None:
            end = min(self.target, start + max_tokens, self.skippable + _SCORED_PER_PASS)
            first = max(self.skippable, start)
            unneeded = frozenset(range(first + 1, min(end, self._scored - 1)))  # between a probe and the next sample
            logits = max(0, end - first)
        else:
            end, logits = (length, 1) if length <= start + max_tokens else (start + max_tokens, 0)
        self.draft = NO_DRAFT if end == length else None
        return Chunk(state.tokens, start, end, logits, self.cache_state, unneeded, self._adapter, self.images)

    def append_draft(self, drafter: Drafter, draft: Draft, chunk: Chunk) -> Chunk:
        """Sets this pass's draft, and returns `chunk` extended by its tokens."""
        self._drafter, self.draft, size = drafter, draft, len(draft.tokens)
        if not size:
            return chunk
        unneeded = frozenset(chunk.end - 1 + offset for offset in range(size) if offset not in draft.sample_offsets)
        return chunk._replace(
            tokens=[*chunk.tokens, *draft.tokens],
            end=chunk.end + size,
            logits=chunk.logits + size,
            unneeded=chunk.unneeded | unneeded,
        )

    def sampling_inputs(self, unused: int) -> list[SamplingInput]:
        """Returns one input per logits row. The first `unused` rows only give logprobs."""
        params, position = self.state.params, len(self.state.forced)
        if self.draft is NO_DRAFT and not unused:
            return [SamplingInput(params, self._seed, position)]
        offsets = [0] * unused + (self.draft.sample_offsets if self.draft else [])
        return [SamplingInput(params, self._seed, position + offset) for offset in offsets]

    def commit(self, samples: list[SampledToken], unused: int, logits: Callable[[], torch.Tensor]) -> bool:
        """Takes a pass's results. `samples` has one entry per row of `logits`; those after `unused` are appended.

        Returns whether it only appended the last sample's token, and goes on.
        """
        state, length = self.state, len(self.state.tokens)
        if self.done:
            return False
        if unused:
            for sample in samples[:unused]:
                sample.check()
            if isinstance(state, JsonState) and state.probe is not None:
                state.end_probe(samples[0])
        if self.draft is not None and self.draft.guesses:
            self._verify(self.draft, samples[unused:])
        elif unused < len(samples):
            samples[unused].check()
            state.extend(samples[unused])
        if state.rewound_to is not None:
            self._rewind(state.rewound_to, logits())
            return False
        if self.has_logprobs:
            self._score(logits())
        return len(state.tokens) == length + 1 and state.tokens[length] == samples[-1].token and not state.finish_reason

    def discard_ahead(self, index: int, token: int) -> None:
        """A pass has run ahead with `token` at `index`, and its logits are not wanted. Its KV cache may be."""
        is_kept = self.state.tokens[index : index + 1] == [token]
        self.num_computed_tokens = min(self.num_computed_tokens, index + is_kept, self.skippable)
        self.draft = None

    def _rewind(self, kept: int, logits: torch.Tensor) -> None:
        """Drops what was computed from the tokens after the first `kept`, which a revision has replaced."""
        self.state.rewound_to = None
        self._score(logits[: max(0, kept - self._scored)])
        del self._logprobs[kept - self._first_scored :]
        self.num_computed_tokens = min(self.num_computed_tokens, kept, self.skippable)
        self.prefix_hashes.truncate(kept)

    def _verify(self, draft: Draft, samples: list[SampledToken]) -> None:
        """Appends sampled tokens up to and including the first that differs from the draft."""
        state, start = self.state, self.num_computed_tokens
        sampled, accepted = [], 0
        for offset, sample in zip(draft.sample_offsets, samples, strict=True):
            is_on_draft = state.rewound_to is None and state.tokens[start:] == draft.tokens[:offset]
            if state.finish_reason is not None or not is_on_draft:
                break
            sample.check()
            state.extend(sample)
            sampled.append(sample.token)
            accepted = offset
        self.num_computed_tokens += accepted
        if self._drafter is not None:
            self._drafter.record_acceptance(state, draft, sampled, accepted)

    def _score(self, logits: torch.Tensor) -> None:
        """Computes pending logprobs from the logits of the chunk that just ran."""
        count = self.state.params.logprobs
        if count is None or not len(logits):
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
        """Sends the output that has settled, unless some of its logprobs or a last probe are still pending."""
        state = self.state
        ended, settled = state.finish_reason is not None, state.settled
        length = settled - self._prompt_length
        if self.done or (self.has_logprobs and self._scored < len(state.tokens)) or (ended and state.probe is not None):
            return
        self._stats.advance(length, ended)
        if not ended and (self._sent == length or not self._is_streamed):
            return
        of_prompt = self._prompt_length - self._first_scored
        output = Output(
            self._index,
            state.take_text(),
            tuple(state.tokens[self._prompt_length + self._sent : settled]),
            tuple(state.forced[self._sent : length]),
            tuple(self._logprobs[of_prompt + self._sent : of_prompt + length]),
            prompt_logprobs=() if self._sent else tuple(self._logprobs[:of_prompt]),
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
                decisions=state.decisions,
            )
        self._sent, self.done = length, ended
        self._stats.record(output)
        self._send(output)

    def fail(self, error: EngineError) -> None:
        if not self.done:
            self.done = True
            self._send(Output(self._index, warnings=tuple(self.state.warnings), error=error))

    def __enter__(self) -> None:
        self._began, self._began_cpu = perf_counter(), thread_time() if self.share.timed_passes else 0.0

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if self.share.timed_passes:
            self.share.guide_s += thread_time() - self._began_cpu
        if perf_counter() - self._began > _SEEMS_SLOW_S:
            self.share.timed_passes = _TIMED_PASSES
        if error is None or not isinstance(error, Exception):
            return False
        if not isinstance(error, GenerationError):
            log_failure(logger, "a guide failed", error)
            error = GenerationError("guide_failed", f"the guide failed: {error}")
        self.fail(error)
        return True

    @property
    def _scored(self) -> int:
        """The index of the first token whose logprob is pending, or the sequence length if there is none."""
        if self.state.params.logprobs is None:
            return len(self.state.tokens)
        return self._first_scored + len(self._logprobs)
