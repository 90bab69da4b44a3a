"""The engine's step: schedule, forward, mask, sample, commit. It runs on one thread and takes no locks."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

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
from maskwright.engine.sampling.sampler import SampledToken
from maskwright.engine.scheduling.batch import Chunk
from maskwright.engine.scheduling.limits import context_length, fit_limits
from maskwright.engine.scheduling.scheduler import Batch, Scheduler
from maskwright.engine.sequences.json_state import JsonState
from maskwright.engine.sequences.sequence import Sequence
from maskwright.engine.spec_decode.drafts import MAX_DRAFT, Drafter
from maskwright.guided import Vocabulary
from maskwright.metrics import Metrics

logger = logging.getLogger(__name__)

_MAJORITY = math.log(0.5)


class _Rows(NamedTuple):
    """One sequence's range of logits rows. Rows before `first_sample` only give logprobs; the rest are sampled."""

    sequence: Sequence
    first: int
    first_sample: int
    end: int


_Entry = TypeVar("_Entry", tuple[Sequence, Chunk], _Rows)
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
    ) -> None:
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
        self._defers_output = device.type == "cuda"
        self._unsent: list[Sequence] = []
        self.description = (
            f"{type(model).__name__} in {dtype} on {device}, {path}, a context of {limits.max_model_len} tokens, "
            f"a KV cache of {limits.pages * limits.page_size} tokens"
        )
        if limits.states:
            self.description += f", {limits.states} states for {limits.max_sequences} sequences"

    def step(self) -> None:
        batch = self._with_drafts(self.scheduler.schedule())
        for logits, layout in _isolate_failures(self._forward, batch, "the model"):
            # On a GPU the forward pass is asynchronous, so it overlaps with sending the last step's outputs and with
            # computing the masks.
            while self._unsent:
                self._unsent.pop().flush()
            for sampled in _isolate_failures(partial(self._sample, logits), layout, "sampling"):
                for rows, samples in sampled:
                    self._commit(rows, samples, logits)
        self.scheduler.retire()

    def _with_drafts(self, batch: Batch) -> Batch:
        """Appends draft tokens to the batch, using only the token budget and KV pages that scheduling left over."""
        spare = self.limits.max_batch_tokens - sum(chunk.end - chunk.start for _, chunk in batch)
        for index, (sequence, chunk) in enumerate(batch):
            if self.drafter is not None and sequence.draft is not None and sequence.state.can_draft:
                with sequence.guarded():
                    draft = self.drafter.propose(sequence.state, spare, len(batch))
                    if self.scheduler.reserve_draft(sequence, chunk.end + len(draft.tokens)):
                        batch[index] = sequence, sequence.append_draft(draft, chunk)
                        spare -= len(draft.tokens)
        return batch

    def _forward(self, batch: Batch) -> tuple[torch.Tensor, list[_Rows]]:
        logits = self.runner.forward([chunk for _, chunk in batch])
        layout, end = [], 0
        for sequence, chunk in batch:
            # Draft tokens count as computed only once they are accepted.
            sequence.num_computed_tokens = min(chunk.end, len(sequence.state.tokens))
            first, end = end, end + len(chunk.positions)
            layout.append(_Rows(sequence, first, end - sequence.num_samples, end))
        return logits, layout

    def _sample(self, logits: torch.Tensor, layout: list[_Rows]) -> list[tuple[_Rows, list[SampledToken]]]:
        """Samples one token per logits row. The sequences in `layout` must be contiguous in `logits`."""
        with self._mask_time.time():
            masks = [mask for rows in layout for mask in self._masks(rows)]
        sampling_inputs = [
            each for rows in layout for each in rows.sequence.sampling_inputs(rows.first_sample - rows.first)
        ]
        biased = self._biased(logits, layout)[layout[0].first : layout[-1].end]
        if not masks:
            return [(rows, []) for rows in layout]
        tokens = sampler.sample(biased, self._pool, masks, sampling_inputs)

        def scores(row: int) -> torch.Tensor:
            return sampler.scores(biased[row : row + 1], self._pool, [masks[row]], [sampling_inputs[row]])[0]

        results = _to_host(tokens, logits[layout[0].first : layout[-1].end], layout)
        samples = (SampledToken(each[0], partial(scores, row), *each[1:]) for row, each in enumerate(results))
        return [(rows, list(islice(samples, rows.end - rows.first))) for rows in layout]

    def _commit(self, rows: _Rows, samples: list[SampledToken], logits: torch.Tensor) -> None:
        sequence = rows.sequence
        with sequence.guarded():
            sequence.commit(samples, logits[rows.first : rows.end], self.drafter)
        if self._defers_output and sequence.state.finish_reason is None:
            self._unsent.append(sequence)
        else:
            sequence.flush()

    def _masks(self, rows: _Rows) -> list[int]:
        """Returns a mask pool index for each logits row. Rows whose sample is discarded get the all-allowed mask."""
        own: list[int] = []
        if (draft := rows.sequence.draft) is not None and not rows.sequence.done:
            with rows.sequence.guarded():
                own = rows.sequence.state.mask_rows(self._pool, draft.tokens, draft.sample_offsets)
        return [self._pool.full_row() for _ in range(rows.end - rows.first - len(own))] + own

    def _biased(self, logits: torch.Tensor, layout: list[_Rows]) -> torch.Tensor:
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


def _to_host(tokens: torch.Tensor, logits: torch.Tensor, layout: list[_Rows]) -> list[tuple[int, float, int | None]]:
    """Each row's token, logprob and favourite, as in `SampledToken`. This is the step's only sync with the device."""
    first = layout[0].first
    weighed = [
        row - first
        for rows in layout
        if isinstance(rows.sequence.state, JsonState)
        for row in range(rows.first, rows.end)
    ]
    if not weighed:
        return [(token, 0.0, None) for token in tokens.tolist()]
    at = upload(weighed, tokens.device) if len(weighed) < len(tokens) else slice(None)
    table = logits.new_full((len(tokens), 4), -math.inf, dtype=torch.float32)
    table[:, 0], table[at, 1:] = tokens, sampler.weigh(logits[at], tokens[at])
    return [(int(token), own, int(top) if best > _MAJORITY else None) for token, own, top, best in table.tolist()]


def _isolate_failures(work: Callable[[list[_Entry]], _Result], entries: list[_Entry], what: str) -> Iterator[_Result]:
    """Yields `work(entries)`. If that raises, retries each entry alone and fails only those that raise again."""
    if not entries:
        return
    try:
        result = work(entries)
    except EngineStopped:
        raise
    except Exception as cause:
        if len(entries) == 1:
            logger.exception("%s failed", what)  # safe to log: `work` sees token ids, never client text
            entries[0][0].fail(GenerationError("model_failed", f"{what} failed: {cause}"))
            return
    else:
        yield result
        return
    # Retry outside the `except` block: after an out-of-memory error, its traceback keeps the tensors alive.
    for entry in entries:
        yield from _isolate_failures(work, [entry], what)
