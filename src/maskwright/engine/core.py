"""The engine's step: schedule, forward, mask, sample, commit. It runs on one thread and takes no locks."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

import torch
from transformers import PreTrainedModel

from maskwright.engine.config import WEIGHT_BITS, EngineConfig
from maskwright.engine.errors import EngineStopped, GenerationError
from maskwright.engine.models.checkpoint import check_quantization
from maskwright.engine.models.fallback import FallbackRunner
from maskwright.engine.models.quantized import has_quantized_layers
from maskwright.engine.models.select import select_runner
from maskwright.engine.models.self_check import SelfCheck
from maskwright.engine.models.tensor_parallel import WorkerGroup
from maskwright.engine.models.transfer import upload
from maskwright.engine.quantization.layers import is_quantized
from maskwright.engine.quantization.rounding import quantize
from maskwright.engine.sampling import sampler
from maskwright.engine.sampling.masks import MaskPool
from maskwright.engine.sampling.penalties import PenalizedRow, PenaltyTable
from maskwright.engine.sampling.sampler import SampledToken, SamplingInput
from maskwright.engine.scheduling.batch import Chunk
from maskwright.engine.scheduling.limits import context_length, fit_limits
from maskwright.engine.scheduling.scheduler import Batch, Scheduler
from maskwright.engine.sequences.json_state import JsonState
from maskwright.engine.sequences.sequence import Sequence
from maskwright.engine.spec_decode.drafts import MAX_BATCH, MAX_DRAFT, Drafter
from maskwright.guided import Vocabulary
from maskwright.metrics import Metrics
from maskwright.reporting import first_line

logger = logging.getLogger(__name__)

_MAJORITY = math.log(0.5)


Rows = tuple[Sequence, int, int, int]
"""A sequence and its rows of the logits: the first, the first that is sampled, and the end. Rows that are not sampled
only give logprobs."""


class Sampling(NamedTuple):
    """The sampling of a pass's logits from `first_row` on. On a GPU it may still be running."""

    layout: list[Rows]
    logits: torch.Tensor
    first_row: int
    tokens: torch.Tensor
    results: torch.Tensor
    """All that the host reads of it: see `_results`."""
    scores: Callable[[int], torch.Tensor]


_Entry = TypeVar("_Entry", tuple[Sequence, Chunk], Rows)
_Result = TypeVar("_Result")


class EngineCore:
    """Owns the model runner, the scheduler, the KV cache and the mask pool."""

    def __init__(
        self,
        model: PreTrainedModel,
        vocabulary: Vocabulary,
        config: EngineConfig,
        ranks: WorkerGroup | None,
        metrics: Metrics,
        hand_over: Callable[[], None],
    ) -> None:
        """`hand_over` delivers the outputs that sequences have sent since its last call."""
        context = context_length(model.config.get_text_config(), config.max_model_len)
        if bits := WEIGHT_BITS.get(config.quantization or ""):
            check_quantization(config, model.device)
            quantize(model, bits, vocabulary)
        device, dtype = model.device, config.quantization if bits else str(model.dtype).removeprefix("torch.")
        self.is_quantized = has_quantized_layers(model)
        reference = ranks.fallback_runner() if ranks else FallbackRunner(model.eval(), "none")
        check = None if config.skip_self_check else SelfCheck(reference, model.dtype, vocabulary, context)
        self.runner, path = ranks.select_runner(context, config) if ranks else select_runner(model, context, config)
        try:
            self.limits = limits = fit_limits(
                config, context, self.runner, device, vocabulary.size, is_quantized(model)
            )
            self.runner.reserve(limits.pages, limits.states)
            self._prepare_runner()
            if not config.enforce_eager:
                self.runner.capture(limits.max_sequences, limits.max_batch_tokens, limits.max_model_len)
            if check is not None:
                check.run(self.runner, limits, self.is_quantized)
        except BaseException:
            self.runner.close()
            raise
        caches_prefixes = config.enable_prefix_caching and self.runner.is_paged
        self.scheduler = Scheduler(limits, caches_prefixes, metrics, not self.runner.image_support.is_bidirectional)
        self.drafter = Drafter(device.type, metrics) if config.drafts and self.runner.is_paged else None
        self._pool = MaskPool(vocabulary.size, device, limits.max_sequences * (MAX_DRAFT + 1) + 1)
        self._penalties = PenaltyTable(vocabulary.size, device)
        self._mask_time = metrics.mask_time
        self._device = device
        self._hand_over = hand_over
        self.description = (
            f"{type(model).__name__} in {dtype} on {device}, {path}, a context of {limits.max_model_len} tokens, "
            f"a KV cache of {limits.pages * limits.page_size} tokens"
        )
        if limits.states:
            self.description += f", {limits.states} states for {limits.max_sequences} sequences"

    def step(self) -> None:
        self._run(self.scheduler.schedule())

    def _run(self, batch: Batch) -> None:
        # On a GPU the forward pass is asynchronous, so it overlaps with handing over the last step's outputs and with
        # computing the masks.
        is_asynchronous = self._device.type == "cuda"
        batch = self._with_drafts(batch)
        if not is_asynchronous:
            self._hand_over()
        for logits, layout in self._isolate_failures(self._forward, batch, "the model"):
            self._hand_over()
            for sampling in self._isolate_failures(partial(self._sample, logits), layout, "sampling"):
                self._commit(sampling, sampling.results.tolist())  # the step's only sync with the device
        self.scheduler.retire()
        if not (is_asynchronous and batch and self.scheduler.has_work):
            self._hand_over()

    def _prepare_runner(self) -> None:
        """A subclass's turn, before graphs are captured."""

    def _note_misses(self, misses: int, sequences: int) -> None:
        """Tells a subclass how many of a step's commits did more than append their token."""

    def _with_drafts(self, batch: Batch) -> Batch:
        """Appends draft tokens to the batch, using only the token budget and KV pages that scheduling left over."""
        if self.drafter is None or len(batch) > MAX_BATCH:
            return batch
        spare = self.limits.max_batch_tokens - sum(chunk.end - chunk.start for _, chunk in batch)
        for index, (sequence, chunk) in enumerate(batch):
            if sequence.draft is not None and sequence.state.can_draft:
                with sequence:
                    draft = self.drafter.propose(sequence.state, spare, len(batch))
                    if draft.guesses and self.scheduler.reserve_draft(sequence, chunk.end + len(draft.tokens)):
                        batch[index] = sequence, sequence.append_draft(self.drafter, draft, chunk)
                        spare -= len(draft.tokens)
        return batch

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, list[Rows]]:
        logits = self.runner.forward([chunk for _, chunk in batch])
        layout, end = [], 0
        for sequence, chunk in batch:
            draft = sequence.draft
            # Draft tokens count as computed only once they are accepted.
            sequence.num_computed_tokens = chunk.end - len(draft.tokens) if draft else chunk.end
            first, end = end, end + chunk.logits - len(chunk.unneeded)
            layout.append((sequence, first, end - len(draft.sample_offsets) if draft else end, end))
        return logits, layout

    def _sample(self, logits: torch.Tensor, layout: list[Rows]) -> Sampling:
        """Samples one token per logits row. The sequences in `layout` must be contiguous in `logits`."""
        with self._mask_time.time():
            masks = self._masks(layout)
        inputs: list[SamplingInput] = []
        for sequence, first, first_sample, _ in layout:
            inputs += sequence.sampling_inputs(first_sample - first)
        own = slice(layout[0][1], layout[-1][3])
        biased = self._biased(logits, layout)[own]
        tokens = sampler.sample(biased, self._pool, masks, inputs) if masks else biased.new_empty(0, dtype=torch.int64)

        def scores(row: int) -> torch.Tensor:
            return sampler.scores(biased[row : row + 1], self._pool, [masks[row]], [inputs[row]])[0]

        return Sampling(layout, logits, own.start, tokens, _results(tokens, logits[own], layout), scores)

    def _commit(self, sampling: Sampling, results: list[Any]) -> list[tuple[Sequence, SampledToken]]:
        """Returns the misses: each sequence that did more than append one sampled token, with its last sample."""
        layout, logits, offset = sampling[:3]
        samples, misses = _samples(results, sampling.scores), []
        for sequence, first, first_sample, end in layout:
            if first == end:
                continue
            is_plain = False
            with sequence:
                own_logits = partial(logits.narrow, 0, first, end - first)  # a view costs more than most commits
                is_plain = sequence.commit(samples[first - offset : end - offset], first_sample - first, own_logits)
            sequence.flush()
            if not is_plain:
                misses.append((sequence, samples[end - offset - 1]))
        self._note_misses(len(misses), len(layout))
        return misses

    def _masks(self, layout: list[Rows]) -> list[int]:
        """Returns a mask pool index for each logits row. Rows whose sample is discarded get the all-allowed mask."""
        pool = self._pool
        masks: list[int] = []
        for sequence, first, _, end in layout:
            own: list[int] = []
            if (draft := sequence.draft) is not None and not sequence.done:
                with sequence:
                    own = sequence.state.mask_rows(pool, draft.tokens, draft.sample_offsets)
            masks += own if len(own) == end - first else [pool.full_row()] * (end - first - len(own)) + own
        return masks

    def _biased(self, logits: torch.Tensor, layout: list[Rows]) -> torch.Tensor:
        """Returns the logits with `logit_bias` and penalties applied. The input stays raw, for logprobs."""
        penalized = [
            PenalizedRow(row, penalties, draft.tokens[:offset])
            for sequence, _, first_sample, _ in layout
            if (penalties := sequence.state.penalties) and (draft := sequence.draft)
            for row, offset in enumerate(draft.sample_offsets, first_sample)
        ]
        if penalized:
            logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            self._penalties.apply(logits, penalized)
        return logits

    def _isolate_failures(
        self, work: Callable[[list[_Entry]], _Result], entries: list[_Entry], what: str
    ) -> Iterator[_Result]:
        """Yields `work(entries)`. If that raises, retries each entry alone and fails only those that raise again."""
        if not entries:
            return
        try:
            result = work(entries)
        except EngineStopped:
            raise
        except Exception as cause:
            check_device(self._device)
            if len(entries) == 1:
                logger.exception("%s failed", what)  # safe to log: `work` sees token ids, never client text
                entries[0][0].fail(GenerationError("model_failed", f"{what} failed: {cause}"))
                return
        else:
            yield result
            return
        # Retry outside the `except` block: after an out-of-memory error, its traceback keeps the tensors alive.
        for entry in entries:
            yield from self._isolate_failures(work, [entry], what)


def check_device(device: torch.device) -> None:
    """After an illegal address or a failed assertion, a CUDA context fails every call until the process ends."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError as error:
        raise EngineStopped(f"the device {device} has failed for good: {first_line(error)}") from error


def _results(tokens: torch.Tensor, logits: torch.Tensor, layout: list[Rows]) -> torch.Tensor:
    """The tokens as one row. If any is for JSON, the three columns of `sampler.weigh` follow as rows."""
    offset = layout[0][1]
    weighed: list[int] = []
    for sequence, first, _, end in layout:
        if isinstance(sequence.state, JsonState):
            weighed += range(first - offset, end - offset)
    if not weighed:
        return tokens[None]
    at = upload(weighed, tokens.device) if len(weighed) < len(tokens) else slice(None)
    table = logits.new_full((4, len(tokens)), -math.inf, dtype=torch.float32)
    table[0], table[1:, at] = tokens, sampler.weigh(logits[at], tokens[at]).T
    return table


def _samples(results: list[Any], scores: Callable[[int], torch.Tensor]) -> list[SampledToken]:
    tokens, *weights = results
    own_scores = map(partial, repeat(scores), range(len(tokens)))
    if not weights:
        return list(map(SampledToken, tokens, own_scores))
    logprobs, tops, bests = weights
    favourites = [int(top) if best > _MAJORITY else None for top, best in zip(tops, bests, strict=True)]
    return list(map(SampledToken, map(int, tokens), own_scores, logprobs, favourites))
