"""From logits to scores whose highest is the sampled token.

Sampling adds Gumbel noise and takes the maximum. The noise is a hash of the seed, the position in
the reply and the token, so nothing else that the engine does can change what a seed gives. The
scores also rank the runners-up, which are fair samples in their turn if the best one is refused.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch

from maskwright.engine.kernels import kernels_run_on
from maskwright.engine.models.transfer import upload
from maskwright.engine.request import SamplingParams
from maskwright.engine.sampling.masks import MaskPool

NOT_FINITE = -1
"""In place of a token."""

_GREEDY_BELOW = 1e-5
_FILTER_PENALTY = 64.0
"""Taken from the tokens that top_k, top_p and min_p cut. No noise makes up for it, yet they keep their order."""
_NUCLEUS_GUESS = 256
"""Most nuclei lie within this many tokens, which are far cheaper to find than a full sort."""
_SORTED_AT_ONCE = 64
"""Rows. It bounds the memory that top_p takes on CUDA."""


class SamplingInput(NamedTuple):
    """One token to be sampled."""

    params: SamplingParams
    seed: int
    position: int
    """In the reply."""

    @property
    def is_random(self) -> bool:
        return self.params.temperature >= _GREEDY_BELOW

    @property
    def key(self) -> int:
        """What its noise depends on."""
        return derive_seed(self.seed, self.position)


class Penalties:
    """One choice's `logit_bias` and penalties. They change few logits, and leave all finite."""

    def __init__(self, params: SamplingParams, prompt: Sequence[int]) -> None:
        self._counts_tokens = bool(params.presence_penalty or params.frequency_penalty)
        self.any = self._counts_tokens or params.repetition_penalty != 1 or bool(params.logit_bias)
        self._params = params
        self._seen = set(prompt) if params.repetition_penalty != 1 else set()
        self._counts: Counter[int] = Counter()

    def count(self, token: int) -> None:
        """Notes a token of the reply."""
        if self._params.repetition_penalty != 1:
            self._seen.add(token)
        if self._counts_tokens:
            self._counts[token] += 1

    def apply(self, logits: torch.Tensor, drafted: Sequence[int] = ()) -> None:
        """Changes one row of logits in place. The `drafted` tokens before that row count as generated."""
        params, device = self._params, logits.device
        if params.logit_bias:
            biases = upload(list(params.logit_bias.values()), device, logits.dtype)
            logits[upload(list(params.logit_bias), device, torch.int64)] += biases
        if self._seen:
            tokens = upload([*self._seen, *(set(drafted) - self._seen)], device, torch.int64)
            seen = logits[tokens]
            logits[tokens] = torch.where(seen > 0, seen / params.repetition_penalty, seen * params.repetition_penalty)
        if self._counts_tokens and (counts := self._counts + Counter(drafted) if drafted else self._counts):
            times = upload(list(counts.values()), device, logits.dtype)
            logits[upload(list(counts), device)] -= params.presence_penalty + params.frequency_penalty * times


def derive_seed(*numbers: int) -> int:
    """31 bits that depend on all of `numbers`."""
    return int.from_bytes(hashlib.blake2s(repr(numbers).encode(), digest_size=4).digest()) >> 1


def sample(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """A token for each row of `logits`, under the mask in the pool's row that is named for it, or `NOT_FINITE`."""
    if kernels_run_on(logits.device):
        return _sample_with_kernel(logits, pool, rows, inputs)
    # This looks at the logits before masking, which would turn NaN into valid text with an ordinary stop.
    finite = logits.amax(-1).isfinite() & logits.amin(-1).isfinite()
    return scores(logits, pool, rows, inputs).max(-1).indices.where(finite, NOT_FINITE)


def scores(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """Masked and noisy logits. The highest of a row is the sampled token."""
    masked = logits.to(torch.float32, copy=True)
    pool.apply(masked, rows)
    perturb(masked, inputs)
    return masked


def perturb(logits: torch.Tensor, inputs: list[SamplingInput]) -> None:
    """Turns masked float32 logits into scores, in place. Greedy rows stay as they are."""
    rows = [row for row, each in enumerate(inputs) if each.is_random]
    if not rows:
        return
    params, at = [inputs[row].params for row in rows], upload(rows, logits.device)
    scores = _apply_temperature(logits[at], params)
    if any(map(_has_filter, params)):
        scores -= _FILTER_PENALTY * (scores < _cutoffs(scores, params, may_sync=True))
    logits[at] = scores + _gumbel([inputs[row].key for row in rows], scores.shape[1], scores.device)


def _sample_with_kernel(
    logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]
) -> torch.Tensor:
    """Nothing here waits for the device."""
    from maskwright.engine.kernels.sample import Noise, sample_with_triton

    noise = None
    if any(each.is_random for each in inputs):
        keys = upload([each.key for each in inputs], logits.device, torch.int32)
        temperatures = [each.params.temperature if each.is_random else 0 for each in inputs]
        noise = Noise(keys, upload(temperatures, logits.device, torch.float32), _floors(logits, pool, rows, inputs))
    return sample_with_triton(logits, *pool.on_device(rows), noise)


def _floors(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """The lowest logit that each row keeps. Unlike a score, the kernel can compare a logit without rounding."""
    floors = logits.new_full((len(logits),), -torch.inf, dtype=torch.float32)
    cut = [index for index, each in enumerate(inputs) if each.is_random and _has_filter(each.params)]
    for first in range(0, len(cut), _SORTED_AT_ONCE):
        some = cut[first : first + _SORTED_AT_ONCE]
        params, at = [inputs[index].params for index in some], upload(some, logits.device)
        masked = logits[at].float()
        pool.apply(masked, [rows[index] for index in some])
        scores = _apply_temperature(masked, params)
        floors[at] = masked.masked_fill_(scores < _cutoffs(scores, params, may_sync=False), torch.inf).amin(-1)
    return floors


def _has_filter(params: SamplingParams) -> bool:
    return params.top_k > 0 or params.top_p < 1 or params.min_p > 0


def _apply_temperature(logits: torch.Tensor, params: list[SamplingParams]) -> torch.Tensor:
    return (logits - logits.amax(-1, keepdim=True)).div_(_column(logits, [p.temperature for p in params]))


def _cutoffs(scores: torch.Tensor, params: list[SamplingParams], may_sync: bool) -> torch.Tensor:
    """The lowest score that each row keeps. The best score is 0, and is always kept.

    Seeing whether a guess at the size of the nuclei held means waiting for the device.
    """
    cutoffs = _column(scores, [math.log(p.min_p) if p.min_p else -math.inf for p in params])
    width = scores.shape[1]
    rows = [row for row, p in enumerate(params) if 0 < p.top_k < width or p.top_p < 1]
    if not rows:
        return cutoffs
    at = upload(rows, scores.device)
    scores = scores[at]
    top_ks = [min(params[row].top_k, width) if params[row].top_k > 0 else width for row in rows]
    top_k, top_p = _column(scores, top_ks), _column(scores, [params[row].top_p for row in rows])
    guess = min(width, max([_NUCLEUS_GUESS, *(k + 1 for k in top_ks if k < width)]))
    for count in (guess, width) if may_sync or width not in top_ks else (width,):
        best = scores.topk(count).values if count < width else scores.sort(descending=True).values
        in_top_k = torch.arange(count, device=scores.device) < top_k
        weights = best.exp() * in_top_k
        # top_p is a share of what top_k leaves.
        total = torch.where(top_k < count, weights.sum(-1, keepdim=True), scores.exp().sum(-1, keepdim=True))
        in_top_p = (weights.cumsum(-1) - weights < top_p * total) | (top_p == 1)
        kept = (in_top_k & in_top_p).sum(-1, keepdim=True)
        if not may_sync or (kept < count).all():
            break
    cutoffs[at] = torch.maximum(cutoffs[at], best.gather(1, (kept - 1).clamp_(min=0)))
    return cutoffs


def _column(like: torch.Tensor, values: Sequence[float]) -> torch.Tensor:
    return upload(values, like.device, like.dtype)[:, None]


def _gumbel(keys: list[int], width: int, device: torch.device) -> torch.Tensor:
    """`[keys, width]` standard Gumbel noise, from -3 to 23."""
    bits = _fmix32(_token_hashes(width, device) ^ upload(keys, device, torch.int32)[:, None])
    uniform = (bits & 0x7FFFFFFF).float().add_(0.5).mul_(2.0**-31).clamp_(max=1 - 2.0**-24)
    # Floats are finest near 0, so it is the small numbers that become the large noise which decides a draw.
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
