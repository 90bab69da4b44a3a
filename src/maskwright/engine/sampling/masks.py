"""A device-resident cache of token bitmasks, so that a step usually uploads only row indices."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np
import torch

from maskwright.engine.errors import GenerationError
from maskwright.engine.kernels import kernels_run_on
from maskwright.engine.models.transfer import upload
from maskwright.guided.masks import Mask, mask_of
from maskwright.guided.protocol import Matcher

_POOL_BYTES = 32 << 20
_REFUSED_BY_BYTE = torch.from_numpy(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little") == 0)


def mask_key(matcher: Matcher) -> Hashable:
    """Returns a cache key for the matcher's current mask: its `mask_id` if it has one, else a hash of the mask."""
    if mask_id := getattr(matcher, "mask_id", None):  # cheaper at each step than isinstance with NamesMasks
        return int(mask_id())
    return hashlib.sha256(matcher.mask().tobytes()).digest()


def mask_with_torch(logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor) -> None:
    """Sets `logits[i, t]` to -inf unless `pool[rows[i]]` allows `t`."""
    mask_bytes = pool.index_select(0, rows).view(torch.uint8).flatten().int()
    refused = upload(_REFUSED_BY_BYTE, logits.device).index_select(0, mask_bytes).view(len(rows), -1)
    logits.masked_fill_(refused[:, : logits.shape[1]], -torch.inf)


class MaskPool:
    """An LRU cache of masks. It has at least `batch` rows, so a step never evicts a mask that it uses."""

    def __init__(self, width: int, device: torch.device, batch: int, max_bytes: int = _POOL_BYTES) -> None:
        empty = mask_of((), width)
        self._masks = torch.empty(max(batch, max_bytes // empty.nbytes), len(empty), dtype=torch.int32, device=device)
        self._rows: OrderedDict[Hashable, int] = OrderedDict()
        self._unsent: dict[int, Mask] = {}
        self._mask = mask_with_torch
        if kernels_run_on(device):
            from maskwright.engine.kernels.mask import mask_with_triton

            self._mask = mask_with_triton

    def row(self, key: Hashable, make: Callable[..., Mask], *arguments: object) -> int:
        """Returns the pool row of the mask `key`. Calls `make` only on a cache miss."""
        if (row := self._rows.get(key)) is not None:
            self._rows.move_to_end(key)
            return row
        mask = make(*arguments)
        if mask.shape != self._masks.shape[1:]:
            raise GenerationError("guide_failed", "the guide was compiled for a vocabulary of another size")
        if not mask.any():
            raise GenerationError("empty_mask", "the guide allows no token here, and the text is not complete")
        row = len(self._rows) if len(self._rows) < len(self._masks) else self._rows.popitem(last=False)[1]
        self._rows[key] = row
        self._unsent[row] = mask.astype(np.int32)  # a copy, since a matcher may reuse its array
        return row

    def full_row(self) -> int:
        """The row that allows every token."""
        return self.row("full", lambda: np.full(self._masks.shape[1], -1, np.int32))

    def apply(self, logits: torch.Tensor, rows: list[int]) -> None:
        """Masks `logits[i]` in place with the pool's row `rows[i]`."""
        self._mask(logits, *self.on_device(rows))

    def on_device(self, rows: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Uploads pending masks. Returns the pool and `rows` as device tensors."""
        device = self._masks.device
        if self._unsent:
            masks = upload(np.stack(list(self._unsent.values())), device)
            self._masks.index_copy_(0, upload(list(self._unsent), device), masks)
            self._unsent.clear()
        return self._masks, upload(np.array(rows, np.int64), device)
