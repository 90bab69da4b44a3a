"""The attention kernels against their torch reference, on a KV cache whose unwritten slots hold NaN."""

import random
from typing import NamedTuple

import pytest
import torch
from support.engines import layout_of

from maskwright.engine.cuda.attention import KernelPass
from maskwright.engine.cuda.layout import Job, Tiling
from maskwright.engine.kernels.attention import SPLIT_JOBS
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass, Pattern
from maskwright.engine.scheduling.batch import CacheState, Chunk
from maskwright.engine.scheduling.limits import pages_for

CPU = torch.device("cpu")


class Case(NamedTuple):
    spans: tuple = ((0, 7), (70, 71), (9, 14))
    """Each sequence's start and end."""
    heads: int = 4
    kv_heads: int = 2
    width: int = 16
    value_width: int | None = None
    window: int | None = None
    chunk_size: int | None = None
    softcap: float | None = None
    has_sinks: bool = False
    is_latent: bool = False
    page_size: int = 4
    tile_tokens: int = 4
    padded_to: int | None = None
    dtype: torch.dtype = torch.float32


CASES = {
    "grouped": Case(),
    "multi-query in several row blocks": Case(heads=12, kv_heads=1),
    "ungrouped": Case(heads=3, kv_heads=3, page_size=1, tile_tokens=64),
    "odd widths": Case(heads=6, width=24, value_width=10, page_size=7),
    "window and cap": Case(window=5, softcap=0.7),
    "window of one": Case(window=1),
    "split": Case(spans=((3, 4), (400, 406)), heads=2, kv_heads=1),
    "split with parts outside the window": Case(spans=((520, 524),), heads=2, kv_heads=1, window=63),
    "padded": Case(spans=((2, 3), (260, 262)), heads=2, kv_heads=1, padded_to=9),
    "chunked": Case(chunk_size=6, padded_to=15),
    "sinks": Case(spans=((0, 3), (400, 402)), heads=2, kv_heads=1, has_sinks=True, padded_to=7),
    "latent": Case(kv_heads=1, width=8, value_width=24, is_latent=True),
    "half": Case(spans=((0, 20), (300, 301)), width=80, tile_tokens=32, dtype=torch.float16),
}
LARGE = Case(((0, 700), (4000, 4001), (1000, 1005)), 32, 8, 128, page_size=16, tile_tokens=16, dtype=torch.bfloat16)
LARGE_CASES = {
    "llama": LARGE,
    "llama alone": LARGE._replace(spans=((8000, 8001),), padded_to=1),
    "gemma": LARGE._replace(heads=16, width=256, window=512, softcap=50.0, tile_tokens=32),
    "gpt-oss": LARGE._replace(heads=64, width=64, window=128, has_sinks=True, tile_tokens=8),
    "deepseek": LARGE._replace(heads=16, kv_heads=1, width=64, value_width=512, is_latent=True, tile_tokens=4),
    "starcoder": LARGE._replace(heads=48, kv_heads=1, tile_tokens=1),
}


def attend(case, device, on_kernels, spoil=lambda key: None):
    """Returns the attention output, and all keys in the KV cache."""
    generator = torch.Generator().manual_seed(0)
    counts = [pages_for(end, case.page_size) for _, end in case.spans]
    free = random.Random(0).sample(range(sum(counts) + 2), sum(counts))
    cache_states = [CacheState([free.pop() for _ in range(count)]) for count in counts]
    chunks = [Chunk([0] * end, start, end, 0, own) for (start, end), own in zip(case.spans, cache_states, strict=True)]
    dtype = case.dtype if on_kernels else torch.float32
    query_width = case.width + (case.value_width if case.is_latent else 0)

    def draw(tokens):
        """With heads outermost, as transformers has them."""
        shapes = (case.heads, query_width), (case.kv_heads, case.width), (case.kv_heads, case.value_width or case.width)
        drawn = (torch.randn(heads, tokens, width, generator=generator).to(case.dtype) for heads, width in shapes)
        return [tensor.to(device, dtype).transpose(0, 1) for tensor in drawn]

    kv_cache, tiling = KVCache(sum(counts) + 2, case.page_size), Tiling(case.tile_tokens, case.page_size)
    earlier = layout_of([chunk._replace(start=0, end=chunk.start) for chunk in chunks], case.page_size).slots
    earlier, layout = torch.from_numpy(earlier).to(device), layout_of(chunks, case.page_size)
    _, key, value = draw(len(earlier))
    stored = kv_cache.write(0, earlier, key, value)
    for tensor, written in zip(stored, (key, value), strict=True):
        tensor.fill_(torch.nan)[earlier] = written

    fed = sum(end - start for start, end in case.spans)
    query, key, value = draw(case.padded_to or fed)
    spoil(key)
    if on_kernels:
        array, shape = tiling.pack(layout, case.padded_to and tiling.shape_for(case.padded_to, len(chunks)))
        table = torch.from_numpy(layout.block_table).to(device)
        paged = KernelPass(shape.split(torch.from_numpy(array).to(device)), table, kv_cache, tiling)
    else:
        paged, query, key, value = PagedPass(layout, kv_cache, device), query[:fed], key[:fed], value[:fed]
    sinks = torch.linspace(6, -1, case.heads, device=device) if case.has_sinks else None
    spec = AttentionSpec(query_width**-0.5, Pattern(case.window, case.chunk_size), case.softcap, sinks, case.is_latent)
    return paged.attend(query, key, value, spec).float().cpu(), stored[0].float().cpu()


def compare(case, device):
    (actual, keys), (expected, expected_keys) = attend(case, device, True), attend(case, CPU, False)
    tolerance = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}[case.dtype]
    torch.testing.assert_close(actual[: len(expected)], expected, atol=tolerance, rtol=0)
    assert not actual[len(expected) :].any()
    torch.testing.assert_close(keys, expected_keys, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_match_their_twin(name, device):
    compare(CASES[name], device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", LARGE_CASES)
def test_the_kernels_match_their_twin_at_real_sizes(name):
    """In bfloat16, which Triton's interpreter cannot multiply."""
    compare(LARGE_CASES[name], torch.device("cuda:0"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("spans", [((5, 6), (9, 10)), ((300, 301), (9, 10))], ids=["whole", "split"])
def test_a_nan_shows_in_its_own_sequence_only(spans, device):
    result, _ = attend(Case(spans, heads=1, kv_heads=1), device, True, lambda key: key[0].fill_(torch.nan))
    assert result[0].isnan().all() and result[1].isfinite().all()


def test_any_pass_fits_its_shape_with_the_split_jobs_first():
    rng = random.Random(0)
    for _ in range(300):
        tiling = Tiling(rng.choice([1, 3, 16]), 64)
        starts = [rng.choice([0, 100, 300, 5000]) for _ in range(rng.randint(1, 40))]
        ends = [start + rng.choice([1, 1, 1, 4, 17]) for start in starts]
        chunks = [
            Chunk([0] * end, start, end, 1, CacheState([0] * 80)) for start, end in zip(starts, ends, strict=True)
        ]
        size = sum(ends) - sum(starts) + rng.choice([0, 1, 20])
        array, shape = tiling.pack(layout_of(chunks, 64), tiling.shape_for(size, len(chunks)))
        jobs = [Job(*job) for job in shape.split(torch.from_numpy(array)).jobs.tolist()]
        covered = [job.first_token + offset for job in jobs if job.part == 0 for offset in range(job.count)]
        assert sorted(covered) == list(range(size))
        assert all(job.parts <= 1 for job in jobs[SPLIT_JOBS:])
        assert all(jobs[at - job.part] == job._replace(part=0) for at, job in enumerate(jobs))


def test_one_long_sequence_takes_all_the_split_jobs():
    _, shape = Tiling(16, 16).pack(layout_of([Chunk([0] * 8192, 8191, 8192, 1, CacheState([0] * 512))], 16))
    assert shape.jobs == SPLIT_JOBS
