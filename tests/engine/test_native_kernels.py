"""Each native CPU kernel against its torch reference."""

import random

import pytest
import torch
from support.engines import layout_of
from support.scans import SCANS, compare_scans

from maskwright.engine.cpu import layers as native
from maskwright.engine.cpu.attention import NativePass
from maskwright.engine.cpu.states import NativeStatePass
from maskwright.engine.models.attention import AttentionSpec, KVCache, PagedPass, Pattern
from maskwright.engine.models.fused import TorchLayers
from maskwright.engine.quantization.matrix import KERNELS, QuantizedMatrix
from maskwright.engine.quantization.rows import QuantizedRows, pack_codes, round_weights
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
@pytest.mark.parametrize("variant", ["plain", "capped", "one key", "chunked", "sinks", "latent", "bfloat16"])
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
    kv_caches, fed = [KVCache(300, 5, torch.bfloat16 if variant == "bfloat16" else None) for _ in "ab"], [0, 0, 0]
    for kv_cache in kv_caches:
        for unwritten in kv_cache.layer(0, torch.empty(1, kv_heads, width), torch.empty(1, kv_heads, value_width)):
            unwritten.fill_(torch.nan)
    for sizes in ([1, 300, 33], [1, 1, 0], [0, 1, 0], [140, 0, 0], [7, 129, 1]):
        chunks = [
            Chunk([0] * (at + size), at, at + size, 0, own)
            for at, size, own in zip(fed, sizes, cache_states, strict=True)
            if size
        ]
        fed = [at + size for at, size in zip(fed, sizes, strict=True)]
        query, key = (3 * torch.randn(sum(sizes), heads + kv_heads, width)).split([heads, kv_heads], 1)
        value = torch.randn(value_width, kv_heads, sum(sizes)).permute(2, 1, 0)
        if spec.is_latent:
            query = torch.cat([query, torch.randn(sum(sizes), heads, value_width)], 2)
        actual, expected = (
            kind(layout_of(chunks, 5), kv_cache, CPU).attend(query, key, value, spec)
            for kind, kv_cache in zip((NativePass, PagedPass), kv_caches, strict=True)
        )
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spoilt", [0, 1, 2], ids=["query", "key", "value"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_does_not_hide_nan(spoilt, dtype):
    inputs = torch.randn(3, 40, 1, 8)
    inputs[spoilt, -1 if spoilt == 0 else 3, 0, 0] = torch.nan
    paged = NativePass(layout_of([Chunk([0] * 40, 0, 40, 0, CacheState([0]))], 40), KVCache(1, 40, dtype), CPU)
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


def random_rows(bits, group_size, height, width, has_offsets):
    codes = torch.randint(1 << bits, (height, width), dtype=torch.uint8)
    codes[0], codes[1] = 0, (1 << bits) - 1
    scales, offsets = torch.randn(2, height, width // group_size).half()
    scales[2] *= 1e-6  # subnormal
    rows = QuantizedRows(bits, group_size, width, pack_codes(codes, bits), scales, offsets if has_offsets else None)
    weights = (codes - 2.0 ** (bits - 1)).unflatten(1, (-1, group_size)) * scales[..., None]
    return rows, (weights + has_offsets * offsets[..., None]).flatten(1)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize(("bits", "group_size"), [(4, 64), (8, 64), (4, 32), (5, 32), (6, 16), (8, 32)])
def test_quantized_matmul(threads, kernel, bits, group_size, has_offsets):
    rows, weights = random_rows(bits, group_size, 75, 320, has_offsets)
    matrix = QuantizedMatrix(rows, kernel)
    torch.testing.assert_close(matrix.rows().dense(), weights)
    top = 63 if (bits, group_size) == (8, 64) else 127
    for tokens in (*range(1, 10), 150):
        # Each group's peak is `top` steps, so that rounding loses nothing. The first token tries to overflow the sums.
        steps = torch.randint(-top, top + 1, (tokens, 320 // group_size, group_size)).float()
        steps[0], steps[:, :, 0] = -top, -top
        inputs = (steps * (torch.rand(*steps.shape[:2], 1) + 0.5)).flatten(1)
        outputs = torch.zeros(tokens, 80)
        matrix.multiply(inputs, outputs, 2)
        errors = (outputs[:, 2:77] - inputs.double() @ weights.double().T).abs()
        assert (errors <= 1e-5 * (inputs.abs() @ weights.abs().T)).all()
        assert not outputs[:, :2].any() and not outputs[:, 77:].any()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("bits", "error"), [(4, 0.1), (8, 0.01)])
@pytest.mark.parametrize("width", [256, 100])
def test_rounded_weights(threads, kernel, bits, error, width):
    weights, inputs, outputs = torch.randn(40, width), torch.randn(6, width), torch.empty(6, 40)
    weights[3], weights[4, 5], inputs[4], inputs[5, -1] = 0, torch.nan, 0, torch.inf
    rows = round_weights(weights, bits, torch.rand(width) / 4 + 1)
    assert not rows.dense()[3].any() and (rows.dense() - weights)[5:].norm() < error * weights[5:].norm()
    QuantizedMatrix(rows, kernel).multiply(inputs, outputs)
    expected = inputs[:5] @ rows.dense()[5:].T
    assert (outputs[:5, 5:] - expected).norm() < {4: 0.01, 8: 0.02}[bits] * expected.norm()
    assert outputs[:, 4].isnan().all() and outputs[5].isnan().all()
