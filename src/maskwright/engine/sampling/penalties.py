"""`logit_bias` and the penalties, applied to a whole batch at once from token counts that stay on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.engine.models.transfer import upload
from maskwright.engine.request import SamplingParams
from maskwright.engine.scheduling.rows import RowAllocator

_IN_PROMPT, _IN_OUTPUT = 1, 2
"""A table entry is `_IN_PROMPT` or 0, plus `_IN_OUTPUT` for each time that the token was generated."""


@dataclass(eq=False)
class Penalties:
    """One sequence's. `tokens` is its live list: if that is ever cut back, the sequence needs a new `Penalties`."""

    params: SamplingParams
    tokens: list[int]
    prompt_length: int

    @classmethod
    def of(cls, params: SamplingParams, tokens: list[int], prompt_length: int) -> "Penalties | None":
        penalties = cls(params, tokens, prompt_length)
        return penalties if params.logit_bias or penalties.factors != (1, 0, 0) else None

    @cached_property
    def factors(self) -> tuple[float, float, float]:
        return self.params.repetition_penalty, self.params.presence_penalty, self.params.frequency_penalty

    @cached_property
    def bias(self) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        bias = self.params.logit_bias
        return np.fromiter(bias, np.int64), np.fromiter(bias.values(), np.float32)


class PenalizedRow(NamedTuple):
    row: int
    penalties: Penalties
    drafted: Sequence[int] = ()
    """The draft tokens before this row, which count as generated."""


class PenaltyTable:
    def __init__(self, width: int, device: torch.device) -> None:
        self._counts = torch.zeros(0, width, dtype=torch.int32, device=device)
        self._rows = RowAllocator()
        self._device = device

    def apply(self, logits: torch.Tensor, rows: list[PenalizedRow]) -> None:
        """Changes float32 `logits` in place. They stay finite."""
        if biased := [(row, *penalties.bias) for row, penalties, _ in rows if penalties.params.logit_bias]:
            own_rows, tokens, biases = zip(*biased, strict=True)
            at = np.stack([np.repeat(own_rows, list(map(len, tokens))), np.concatenate(tokens)])
            self._add(logits, at, np.concatenate(biases))
        if rows := [row for row in rows if row.penalties.factors != (1, 0, 0)]:
            self._penalize(logits, rows)

    def _penalize(self, logits: torch.Tensor, rows: list[PenalizedRow]) -> None:
        owners = [row.penalties for row in rows]
        at, table_rows = upload(np.array([[row.row for row in rows], self._catch_up(owners)]), self._device)
        counts = self._counts[table_rows]
        if drafted := [(index, token) for index, row in enumerate(rows) for token in row.drafted]:
            self._add(counts, np.array(drafted).T, np.full(len(drafted), _IN_OUTPUT, np.int32))
        factors = np.array([owner.factors for owner in owners], np.float32)
        repetition, presence, frequency = upload(factors, self._device).T[:, :, None]
        own = logits[at]
        if (factors[:, 0] != 1).any():
            own = torch.where(counts > 0, torch.where(own > 0, own / repetition, own * repetition), own)
        if factors[:, 1:].any():
            times = counts // _IN_OUTPUT
            own -= presence * (times > 0) + frequency * times
        logits[at] = own

    def _catch_up(self, owners: list[Penalties]) -> list[int]:
        """Counts the tokens that are new since each owner's last step. Returns the owners' rows."""
        rows = self._rows.rows_of(owners)
        if (missing := self._rows.count - len(self._counts)) > 0:
            self._counts = torch.nn.functional.pad(self._counts, (0, 0, 0, max(missing, len(self._counts) // 2)))
        reset: list[int] = []
        entries: list[int] = []
        for row, owner in zip(rows, owners, strict=True):
            if not row.filled:
                reset.append(row.index)
                for token in set(owner.tokens[: owner.prompt_length]):
                    entries += row.index, token, _IN_PROMPT
            for token in owner.tokens[row.filled or owner.prompt_length :]:
                entries += row.index, token, _IN_OUTPUT
            row.filled = len(owner.tokens)
        if reset:
            self._counts.index_fill_(0, upload(reset, self._device), 0)
        if entries:
            table = np.array(entries).reshape(-1, 3).T
            self._add(self._counts, table[:2], table[2].astype(np.int32))
        return [row.index for row in rows]

    def _add(self, matrix: torch.Tensor, at: NDArray[np.int64], values: NDArray[np.generic]) -> None:
        # Unlike `index_put_` with `accumulate`, this does not sync with the device.
        matrix.view(-1).index_add_(
            0, upload(at[0] * matrix.shape[1] + at[1], self._device), upload(values, self._device)
        )
