"""vLLM's per-request grammar object, on the native guide."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from maskwright.guided.backends.native import NativeGuide
from maskwright.guided.masks import Mask, mask_of
from maskwright.integrations.request_guide import RequestGuide, Row, fill_rows, wants_stop


class VllmGrammar(StructuredOutputGrammar):
    """It never sees the reasoning tokens, though they spend `max_tokens`, so each step brings its budget up to date."""

    def __init__(self, guide: NativeGuide, stop_ids: Iterable[int], request: Any, config: Any) -> None:
        self._max_model_len: int = config.model_config.max_model_len
        self._budget = self._max_tokens(request)  # for the constrained text, from its first token
        self.guide = RequestGuide(guide, stop_ids, self._budget, wants_stop(request.sampling_params.extra_args))
        self._end_ids: Sequence[int] = getattr(config.reasoning_config, "reasoning_end_token_ids", None) or ()
        self._end_at = self.guide.thinking_limit(self._budget, len(self._end_ids))
        self._reasoning = range(0)  # the output positions of this step's rows that are still reasoning
        self._deferred: list[Row] | None = None

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.guide.accept(tokens)

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.guide.count_allowed(tokens)]

    def rollback(self, num_tokens: int) -> None:
        self.guide.rollback(num_tokens)

    def is_terminated(self) -> bool:
        return self.guide.is_terminated

    def reset(self) -> None:
        self.guide.rollback(self.guide.num_accepted)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        row = Row(self.guide, batch_index, self._budget - self.guide.num_accepted)
        if self._deferred is None:
            fill_rows([row], bitmask.numpy())
        else:
            self._deferred.append(row)

    def begin_step(self, manager: Any, request: Any, drafts: list[int], deferred: list[Row]) -> None:
        """Without drafts the state stays put during the step, so its row joins `deferred`, to be filled in a batch."""
        self._deferred = None if drafts else deferred
        drafts = list(takewhile(lambda token: token != -1, drafts))
        grammar_start, constraint_start = manager._get_constraint_bounds(request, drafts)
        done = request.num_output_tokens
        self._budget = self._max_tokens(request) - (done + grammar_start - self.guide.num_accepted)
        self._reasoning = range(done, done + constraint_start)

    def end_step(self, rows: Mask) -> None:
        """Keeps a request that is still reasoning from stopping, and ends its reasoning in time for the answer."""
        self._deferred = None
        for row, position in zip(rows, self._reasoning, strict=False):
            if position < self._end_at and self._end_ids:
                for stop in self.guide.stop_ids:
                    row.view(np.uint32)[stop >> 5] &= ~np.uint32(1 << (stop & 31))
            elif 0 <= position - self._end_at < len(self._end_ids):
                row[:] = mask_of([self._end_ids[position - self._end_at]], 32 * len(row))

    def _max_tokens(self, request: Any) -> int:
        return int(min(request.max_tokens, self._max_model_len - request.num_prompt_tokens))
