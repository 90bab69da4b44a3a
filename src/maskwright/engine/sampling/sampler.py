"""Gumbel-max sampling: adds Gumbel noise to the masked logits and takes the argmax.

The noise is a hash of the seed, the output position and the token id, so batching and preemption cannot change a seeded
result. The noisy scores also rank the other tokens: if the best is rejected, the next best is an unbiased sample from
the rest.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch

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
_NUCLEUS_GUESS = 256
"""The top-p set usually fits in this many tokens, and `topk` is far cheaper than a full sort."""
_SORTED_AT_ONCE = 64
"""Rows sorted per call, which bounds the memory that top_p takes on CUDA."""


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


class Penalties:
    """One sequence's `logit_bias` and penalties. They touch few logits, and keep all of them finite."""

    def __init__(self, params: SamplingParams, prompt: Sequence[int]) -> None:
        self._counts_tokens = bool(params.presence_penalty or params.frequency_penalty)
        self.any = self._counts_tokens or params.repetition_penalty != 1 or bool(params.logit_bias)
        self._params = params
        self._seen = set(prompt) if params.repetition_penalty != 1 else set()
        self._counts: Counter[int] = Counter()

    def count(self, token: int) -> None:
        """Records an output token."""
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
    """Samples a token from each `logits[i]` under the pool's mask `rows[i]`, or gives `NOT_FINITE` for that row."""
    if kernels_run_on(logits.device):
        return _sample_with_kernel(logits, pool, rows, inputs)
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
        scores -= _FILTER_PENALTY * (scores < _cutoffs(scores, params, may_sync=True))
    logits[at] = scores + _gumbel([inputs[row].key for row in rows], scores.shape[1], scores.device)


def _sample_with_kernel(
    logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]
) -> torch.Tensor:
    """Samples with the Triton kernel, with no host-device sync."""
    from maskwright.engine.kernels.sample import Noise, sample_with_triton

    noise = None
    if any(each.is_random for each in inputs):
        keys = upload([each.key for each in inputs], logits.device, torch.int32)
        temperatures = [each.params.temperature if each.is_random else 0 for each in inputs]
        noise = Noise(keys, upload(temperatures, logits.device, torch.float32), _floors(logits, pool, rows, inputs))
    return sample_with_triton(logits, *pool.on_device(rows), noise)


def _floors(logits: torch.Tensor, pool: MaskPool, rows: list[int], inputs: list[SamplingInput]) -> torch.Tensor:
    """Returns the lowest logit that passes each row's filters. The kernel compares logits exactly, unlike scores."""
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
    """Returns the lowest score that passes each row's top_k, top_p and min_p. The best score, 0, always passes.

    With `may_sync`, tries the top `_NUCLEUS_GUESS` tokens before a full sort. Checking that they sufficed syncs with
    the device.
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
        # top_p applies to the probability mass left after top_k.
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
