"""Gumbel-max sampling: adds Gumbel noise to the masked logits and takes the argmax.

The noise is a hash of the seed, the output position and the token id, so batching and preemption cannot change a seeded
result. The noisy scores also rank the other tokens: if the best is rejected, the next best is an unbiased sample from
the rest.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.engine.cpu import _kernels, address
from maskwright.engine.errors import GenerationError
from maskwright.engine.kernels import kernels_run_on
from maskwright.engine.models.transfer import upload
from maskwright.engine.request import SamplingParams
from maskwright.engine.sampling.masks import MaskPool

NOT_FINITE = -1
"""Returned instead of a token id for a row with NaN or infinite logits."""

_GREEDY_BELOW = 1e-5
_FILTER_PENALTY = 64.0
"""Subtracted from tokens that top_k, top_p or min_p filter out. Noise cannot offset it, yet they stay ranked."""


class SamplingInput(NamedTuple):
    """The parameters for sampling one row of logits."""

    params: SamplingParams
    seed: int
    position: int
    """The token's index in the output."""

    @property
    def is_random(self) -> bool:
        return self.params.temperature >= _GREEDY_BELOW

    @property
    def key(self) -> int:
        """The seed of this position's noise."""
        return derive_seed(self.seed, self.position)


class SampledToken(NamedTuple):
    """A sampled token, and a function that computes the scores it was sampled from."""

    token: int
    scores: Callable[[], torch.Tensor]
    logprob: float = 0.0
    """This field and the next are set only for a `JsonReply`."""
    favourite: int | None = None
    """The token that has over half of the unmasked probability, if there is one."""

    def check(self) -> None:
        if self.token == NOT_FINITE:
            raise GenerationError("non_finite_logits", "the model gave NaN or infinite logits")


def derive_seed(*numbers: int) -> int:
    """31 bits that depend on all of `numbers`."""
    return int.from_bytes(hashlib.blake2s(repr(numbers).encode(), digest_size=4).digest()) >> 1


def sample(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """Samples a token from each `logits[i]` under the pool's mask `rows[i]`, or gives `NOT_FINITE` for that row."""
    if kernels_run_on(logits.device):
        return _sample_with_triton(logits, *pool.on_device(rows), _settings(inputs, logits.shape[1]))
    if logits.device.type == "cpu":
        return _sample_natively(logits, *pool.on_device(rows), _settings(inputs, logits.shape[1]))
    return sample_with_torch(logits, pool, rows, inputs)


def sample_with_torch(
    logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]
) -> torch.Tensor:
    # Check before masking, which could hide NaN logits and give valid-looking output with a normal finish reason.
    finite = logits.amax(-1).isfinite() & logits.amin(-1).isfinite()
    return scores(logits, pool, rows, inputs).max(-1).indices.where(finite, NOT_FINITE)


def weigh(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Returns `[rows, 3]` for the unmasked logits: each token's logprob, the likeliest token, and its logprob.

    It does not sync with the device. float32 holds every token id exactly.
    """
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    best, favourites = logprobs.max(-1)
    return torch.stack((logprobs.gather(1, tokens.clamp(min=0)[:, None])[:, 0], favourites.float(), best), 1)


def scores(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """Returns the masked logits with noise added. The argmax of each row is the sampled token."""
    masked = logits.to(torch.float32, copy=True)
    pool.apply(masked, rows)
    perturb(masked, inputs)
    return masked


def perturb(logits: torch.Tensor, inputs: list[SamplingInput]) -> None:
    """Applies temperature, filters and noise to masked float32 logits, in place. Greedy rows are unchanged."""
    rows = [row for row, each in enumerate(inputs) if each.is_random]
    if not rows:
        return
    params, at = [inputs[row].params for row in rows], upload(rows, logits.device)
    scores = _apply_temperature(logits[at], params)
    if any(map(_has_filter, params)):
        scores -= _FILTER_PENALTY * (scores < _cutoffs(scores, params))
    logits[at] = scores + _gumbel([inputs[row].key for row in rows], scores.shape[1], scores.device)


def _settings(inputs: list[SamplingInput], width: int) -> NDArray[np.float64] | None:
    """Each row's temperature, top_k, top_p, min_p and key, with 0 for a greedy temperature. None if all are greedy."""
    table: list[float] = []
    for params, seed, position in inputs:
        if params.temperature < _GREEDY_BELOW:
            table += 0, 0, 1, 0, 0
        else:
            top_k = params.top_k if 0 < params.top_k < width else 0
            table += params.temperature, top_k, params.top_p, params.min_p, derive_seed(seed, position)
    return np.array(table, np.float64).reshape(-1, 5) if any(table[::5]) else None


def _sample_natively(
    logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor, settings: NDArray[np.float64] | None
) -> torch.Tensor:
    logits, tokens = logits.float().contiguous(), torch.empty_like(rows)
    masks = (address(pool), 4 * pool.shape[1], address(rows))
    _kernels.sample(
        address(logits), *logits.shape, *masks, 0 if settings is None else settings.ctypes.data, address(tokens)
    )
    return tokens


def _sample_with_triton(
    logits: torch.Tensor, pool: torch.Tensor, rows: torch.Tensor, settings: NDArray[np.float64] | None
) -> torch.Tensor:
    """It does not sync with the device."""
    from maskwright.engine.kernels.filters import floors_with_triton
    from maskwright.engine.kernels.sample import Noise, sample_with_triton

    if settings is None:
        return sample_with_triton(logits, pool, rows, None)
    exact = upload(settings, logits.device)
    rounded = exact.float()
    floors = floors_with_triton(logits, pool, rows, rounded)
    return sample_with_triton(logits, pool, rows, Noise(exact[:, 4].int(), rounded[:, 0].contiguous(), floors))


def _has_filter(params: SamplingParams) -> bool:
    return params.top_k > 0 or params.top_p < 1 or params.min_p > 0


def _apply_temperature(logits: torch.Tensor, params: list[SamplingParams]) -> torch.Tensor:
    return (logits - logits.amax(-1, keepdim=True)).div_(_column(logits, [p.temperature for p in params]))


def _cutoffs(scores: torch.Tensor, params: list[SamplingParams]) -> torch.Tensor:
    """Returns the lowest score that passes each row's top_k, top_p and min_p. The best score, 0, always passes."""
    ranked, width = scores.sort(descending=True).values, scores.shape[1]
    top_k = upload([min(p.top_k, width) if p.top_k > 0 else width for p in params], scores.device)[:, None]
    top_p = _column(scores, [p.top_p for p in params])
    in_top_k = ranked >= ranked.gather(1, top_k - 1)
    weights = ranked.exp() * in_top_k  # top_p applies to the probability mass left after top_k
    in_top_p = (weights.cumsum(-1) - weights < top_p * weights.sum(-1, keepdim=True)) | (top_p == 1)
    last = ranked.gather(1, ((in_top_k & in_top_p).sum(-1, keepdim=True) - 1).clamp_(min=0))
    return torch.maximum(last, _column(scores, [math.log(p.min_p) if p.min_p else -math.inf for p in params]))


def _column(like: torch.Tensor, values: Sequence[float]) -> torch.Tensor:
    return upload(values, like.device, like.dtype)[:, None]


def _gumbel(keys: list[int], width: int, device: torch.device) -> torch.Tensor:
    """`[keys, width]` standard Gumbel noise, from -3 to 23."""
    bits = _fmix32(_token_hashes(width, device) ^ upload(keys, device, torch.int32)[:, None])
    uniform = (bits & 0x7FFFFFFF).float().add_(0.5).mul_(2.0**-31).clamp_(max=1 - 2.0**-24)
    # Floats are densest near 0, so map small uniforms to the large noise values that decide the argmax.
    return uniform.neg_().log1p_().neg_().log_().neg_()


@cache
def _token_hashes(width: int, device: torch.device) -> torch.Tensor:
    return _fmix32(torch.arange(width, dtype=torch.int32, device=device))


def _fmix32(bits: torch.Tensor) -> torch.Tensor:
    """MurmurHash3's finaliser, in place. torch has only signed shifts, hence the masks."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits ^= (bits >> shift) & (0xFFFFFFFF >> shift)
        bits *= factor - (1 << 32)
    bits ^= (bits >> 16) & 0xFFFF
    return bits
