"""The kernels compile for Ampere and Hopper, with the arguments that the engine launches them with."""

from types import SimpleNamespace

import pytest
import torch
import triton
from support.scans import SCANS, random_scan
from triton.backends.compiler import GPUTarget

from maskwright.engine.kernels.attention import attend_with_triton, store_with_triton
from maskwright.engine.kernels.filters import floors_with_triton
from maskwright.engine.kernels.mask import mask_with_triton
from maskwright.engine.kernels.sample import Noise, sample_with_triton
from maskwright.engine.kernels.scan import scan_with_triton
from maskwright.engine.models.attention import AttentionSpec, Pattern
from maskwright.engine.models.states import StateInputs

SHARED_BYTES = 99 << 10
"""The smallest shared memory limit per program on any GPU since Ampere."""


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled(request, monkeypatch, tmp_path):
    """Makes launches compile for a fake device, and records them instead of running them."""
    target, kernels, run = GPUTarget("cuda", request.param, 32), [], triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: target.arch, get_current_stream=lambda device: 0, get_current_target=lambda: target
    )

    def compile_only(kernel, *arguments, **options):
        kernels.append(run(kernel, *arguments, **options | {"warmup": True}))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    yield kernels
    for kernel in kernels:
        assert kernel.asm["cubin"] and f".target sm_{target.arch}" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_BYTES


def test_masking_and_sampling_read_sixteen_bytes_at_a_time(compiled):
    logits, pool = torch.empty(2, 128256, dtype=torch.bfloat16), torch.empty(2, 4008, dtype=torch.int32)
    rows, numbers = torch.empty(2, dtype=torch.int64), torch.empty(2)
    mask_with_triton(logits, pool, rows)
    sample_with_triton(logits, pool, rows, None)
    sample_with_triton(logits, pool, rows, Noise(rows.int(), numbers, numbers))
    floors_with_triton(logits, pool, rows, torch.empty(2, 5))
    mask, greedy, _, noisy, _, search = compiled
    assert all("ld.global.v4.b32" in kernel.asm["ptx"] for kernel in (mask, greedy, noisy, search))


@pytest.mark.parametrize(
    ("heads", "kv_heads", "width", "softcap", "dtype"),
    [(32, 8, 128, None, torch.bfloat16), (16, 8, 256, 50.0, torch.float16), (12, 1, 24, None, torch.float32)],
    ids=["llama", "gemma", "odd"],
)
def test_attention_uses_matrix_instructions_in_half_precision_only(compiled, heads, kv_heads, width, softcap, dtype):
    query, keys = torch.empty(2, heads, width, dtype=dtype), torch.empty(2, kv_heads, width, dtype=dtype)
    jobs, pages = torch.empty(2, 6, dtype=torch.int64), torch.empty(2, dtype=torch.int64)
    store_with_triton(keys, keys, keys, keys, pages)
    attend_with_triton(query, keys, keys, jobs, pages, 16, 16, AttentionSpec(0.1, Pattern(4096), softcap))
    _, attend, _ = compiled
    assert ("mma" in attend.asm["ptx"]) == (dtype != torch.float32)


@pytest.mark.parametrize(
    ("kv_heads", "value_width", "spec"),
    [
        (8, 64, AttentionSpec(0.1, Pattern(chunk_size=8192), sinks=torch.empty(64, dtype=torch.bfloat16))),
        (1, 512, AttentionSpec(0.1, is_latent=True)),
    ],
    ids=["sinks and chunks", "latent"],
)
def test_attention_variants_fit_shared_memory(compiled, kv_heads, value_width, spec):
    shapes = (64, 64 + value_width * spec.is_latent), (kv_heads, 64), (kv_heads, value_width)
    query, keys, values = (torch.empty(2, *shape, dtype=torch.bfloat16) for shape in shapes)
    jobs, pages = torch.empty(2, 6, dtype=torch.int64), torch.empty(2, dtype=torch.int64)
    attend_with_triton(query, keys, values, jobs, pages, kv_heads, 16, spec)
    assert "mma" in compiled[0].asm["ptx"]


@pytest.mark.parametrize("kind", SCANS)
def test_the_scan_compiles_at_real_sizes(compiled, kind):
    key_width, value_width = (16, 8192) if kind == "mamba" else (128, 128)
    scan = random_scan(kind, 2, value_width, key_width)
    inputs = StateInputs(*torch.empty(5, 2, dtype=torch.int64))
    scan_with_triton(scan, torch.empty(1, 4, key_width, value_width), scan.value, inputs)
    assert len(compiled) == 1
