"""Each native CPU kernel against its torch reference."""

import random
from functools import reduce

import pytest
import torch
from support.scans import SCANS, compare_scans

from maskwright.engine.cpu import layers as native
from maskwright.engine.cpu.attention import NativePass
from maskwright.engine.cpu.states import NativeStatePass
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass, Pattern
from maskwright.engine.models.fused import TorchLayers
from maskwright.engine.scheduling.batch import CacheState, Chunk

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "width", "value_width"), [(9, 3, 64, 64), (4, 1, 8, 72), (2, 2, 80, 16), (2, 1, 12, 12)]
)
@pytest.mark.parametrize("variant", ["plain", "capped", "one key", "chunked", "sinks", "latent"])
def test_attention(threads, heads, kv_heads, width, value_width, variant):
    settings = {
        "capped": {"pattern": Pattern(37), "softcap": 2.0},
        "one key": {"pattern": Pattern(1)},
        "chunked": {"pattern": Pattern(chunk_size=70)},
        "sinks": {"sinks": 10 * torch.randn(heads)},
        "latent": {"is_latent": True},
    }
    spec = AttentionSpec(width**-0.5, **settings.get(variant, {}))
    pages = random.Random(0).sample(range(300), 300)
    cache_states = [CacheState(pages[first : first + 100]) for first in (0, 100, 200)]
    kv_caches, fed = [KVCache(300, 5), KVCache(300, 5)], [0, 0, 0]
    for kv_cache in kv_caches:
        for unwritten in kv_cache.layer(0, torch.empty(1, kv_heads, width), torch.empty(1, kv_heads, value_width)):
            unwritten.fill_(torch.nan)
    for sizes in ([1, 300, 33], [1, 1, 0], [0, 1, 0], [140, 0, 0], [7, 129, 1]):
        chunks = [
            Chunk([], at, at + size, 0, own) for at, size, own in zip(fed, sizes, cache_states, strict=True) if size
        ]
        fed = [at + size for at, size in zip(fed, sizes, strict=True)]
        query, key = (3 * torch.randn(sum(sizes), heads + kv_heads, width)).split([heads, kv_heads], 1)
        value = torch.randn(value_width, kv_heads, sum(sizes)).permute(2, 1, 0)
        if spec.is_latent:
            query = torch.cat([query, torch.randn(sum(sizes), heads, value_width)], 2)
        actual, expected = (
            kind(chunks, kv_cache, CPU).attend(query, key, value, spec)
            for kind, kv_cache in zip((NativePass, PagedPass), kv_caches, strict=True)
        )
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spoilt", [0, 1, 2], ids=["query", "key", "value"])
def test_attention_does_not_hide_nan(spoilt):
    inputs = torch.randn(3, 40, 1, 8)
    inputs[spoilt, -1 if spoilt == 0 else 3, 0, 0] = torch.nan
    paged = NativePass([Chunk([], 0, 40, 0, CacheState([0]))], KVCache(1, 40), CPU)
    assert paged.attend(*inputs, AttentionSpec(1.0))[-1].isnan().any()


@pytest.mark.parametrize("value_width", [64, 24, 5])
@pytest.mark.parametrize("kind", SCANS)
def test_scan(threads, kind, value_width):
    compare_scans(NativeStatePass, kind, value_width, CPU)


@pytest.mark.parametrize("shape", [(1, 64), (40, 21)])
def test_add_and_norm(threads, shape):
    hidden, weight = 100 * torch.randn(shape), torch.randn(shape[1])
    for change in (None, torch.randn(shape)):
        twin = hidden.clone()
        expected = TorchLayers.add_and_norm(twin, change, weight, 0.5)
        torch.testing.assert_close(native.add_and_norm(hidden, change, weight, 0.5), expected)
        torch.testing.assert_close(hidden, twin)


@pytest.mark.parametrize("normed", [False, True])
def test_rotate(threads, normed):
    heads, freqs_cis = torch.randn(20, 5, 12), torch.randn(20, 6, dtype=torch.complex64)
    twin, norms = heads.clone(), torch.randn(4, 12) if normed else None
    native.rotate(heads, 4, freqs_cis, norms, 0.1)
    TorchLayers.rotate(twin, 4, freqs_cis, norms, 0.1)
    torch.testing.assert_close(heads, twin)


def test_silu_gate(threads):
    gate_up = torch.randn(20, 2 * 43) * torch.logspace(-3, 3, 20)[:, None]
    gate_up[0, 0] = torch.nan
    torch.testing.assert_close(native.silu_gate(gate_up), TorchLayers.silu_gate(gate_up), equal_nan=True)


@pytest.mark.parametrize(("width", "doublings"), [(384, 6), (24, 3), (7, 0)])
def test_spread(threads, width, doublings):
    hadamard = reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5] * doublings, torch.ones(1, 1))
    values = torch.randn(2, 10, width)
    turned, scales = native.spread(values)
    torch.testing.assert_close(turned * scales, (values.view(-1, len(hadamard)) @ hadamard).view_as(values))
    torch.testing.assert_close(turned.abs().amax(-1), torch.ones(2, 10))
