# mypy: allow-untyped-defs
"""Paged attention in Triton. The torch reference is `PagedPass` in `models/attention.py`.

The host cuts a batch into jobs (`cuda/layout.py`), which the kernels read from device memory, so one launch grid serves
any mix of decode and prefill. A job is a tile of one sequence's queries and a split of its keys. Query heads that share
a KV head are folded into the tile's rows, so its keys are read once.
"""

import math

import torch
import triton
import triton.language as tl

from maskwright.engine.kernels.launch import launch, with_dense_rows
from maskwright.engine.models.attention import AttentionSpec

QUERY_ROWS = 64
"""Rows per program (tokens times query heads per KV head): the minimum for Hopper's matrix instructions."""
SPLIT_JOBS = 32
"""The maximum number of split-KV jobs. They come first in the job list."""
_NO_WINDOW = 1 << 30
_KEY_BLOCK_BYTES = 16 << 10
"""Keeps a program within the 99 KiB of shared memory that the smaller Ampere and Ada chips give it."""


def store_with_triton(
    key: torch.Tensor, value: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, slots: torch.Tensor
) -> None:
    """Copies each token's `[heads, width]` key and value to its slot. A slot of -1 is padding, and is skipped."""
    key, value = with_dense_rows(key), with_dense_rows(value)
    tokens, heads, _ = key.shape
    sizes = {"HEADS": heads, "HEAD_BLOCK": triton.next_power_of_2(heads), **_widths(key, value)}
    launch(_store, (tokens,), key, *key.stride()[:2], value, *value.stride()[:2], keys, values, slots, **sizes)


def attend_with_triton(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    jobs: torch.Tensor,
    pages: torch.Tensor,
    tile_tokens: int,
    page_size: int,
    spec: AttentionSpec,
) -> torch.Tensor:
    """`[tokens, heads, width]` queries against a layer's `[slots, kv_heads, width]` keys and values."""
    query = with_dense_rows(query)
    tokens, heads, _ = query.shape
    _, kv_heads, value_width = values.shape
    widths = _widths(keys, values)
    widest = max(widths["KEY_BLOCK"], widths["VALUE_BLOCK"])
    # float32 does not use tensor cores here, so padding rows cost as much as real ones.
    rows = QUERY_ROWS if query.dtype != torch.float32 and widest <= 256 else 16
    output = query.new_empty(tokens, heads, value_width)
    partials = query.new_empty(SPLIT_JOBS, tile_tokens, heads, value_width, dtype=torch.float32)
    log_weights = query.new_empty(SPLIT_JOBS, tile_tokens, heads, dtype=torch.float32)
    results = (output, partials, log_weights)
    sizes = {"HEADS": heads, "TILE_TOKENS": tile_tokens}
    launch(
        _attend,
        (len(jobs), kv_heads, triton.cdiv(tile_tokens * (heads // kv_heads), rows)),
        *(query, *query.stride()[:2], keys, values, jobs, pages, *results),
        None if spec.sinks is None else spec.sinks.contiguous(),
        min(spec.pattern.window or _NO_WINDOW, _NO_WINDOW),
        **sizes,
        **widths,
        KV_HEADS=kv_heads,
        PAGE_SIZE=page_size,
        CHUNK_SIZE=spec.pattern.chunk_size or 0,
        IS_LATENT=spec.is_latent,
        SCALE=float(spec.scale),
        SOFTCAP=float(spec.softcap or 0),
        ROWS=rows,
        KEYS=max(16, min(64, _KEY_BLOCK_BYTES // (widest * keys.itemsize))),
        num_warps=4 if widest <= 128 else 8,
        num_stages=3,
    )
    sizes |= {"WIDTH": value_width, "BLOCK": widths["VALUE_BLOCK"], "PARTS": SPLIT_JOBS}
    launch(_merge, (min(len(jobs), SPLIT_JOBS), heads), *results, jobs, **sizes)
    return output


def _widths(key: torch.Tensor, value: torch.Tensor) -> dict[str, int]:
    """Returns each head size and its block size: a power of two, and at least the 16 that `tl.dot` needs."""
    key_width, value_width = key.shape[2], value.shape[2]
    key_block, value_block = (max(16, triton.next_power_of_2(width)) for width in (key_width, value_width))
    return {"KEY_WIDTH": key_width, "KEY_BLOCK": key_block, "VALUE_WIDTH": value_width, "VALUE_BLOCK": value_block}


_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit(do_not_specialize_on_alignment=["slots"])
def _store(
    key, key_stride, key_head_stride, value, value_stride, value_head_stride, keys, values, slots,
    HEADS: tl.constexpr, HEAD_BLOCK: tl.constexpr,
    KEY_WIDTH: tl.constexpr, KEY_BLOCK: tl.constexpr, VALUE_WIDTH: tl.constexpr, VALUE_BLOCK: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    slot = tl.load(slots + token)
    if slot < 0:
        return
    heads = tl.arange(0, HEAD_BLOCK)
    at, wanted = slot * HEADS + heads, heads < HEADS
    own_keys = _read(key + token * key_stride + heads * key_head_stride, wanted, KEY_WIDTH, KEY_BLOCK)
    own_values = _read(value + token * value_stride + heads * value_head_stride, wanted, VALUE_WIDTH, VALUE_BLOCK)
    _write(keys + at * KEY_WIDTH, wanted, own_keys, KEY_WIDTH, KEY_BLOCK)
    _write(values + at * VALUE_WIDTH, wanted, own_values, VALUE_WIDTH, VALUE_BLOCK)


@triton.jit(do_not_specialize=["window"], do_not_specialize_on_alignment=["jobs", "pages"])
def _attend(
    query, query_stride, query_head_stride, keys, values, jobs, pages, output, partials, log_weights, sinks, window,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, TILE_TOKENS: tl.constexpr, PAGE_SIZE: tl.constexpr,
    KEY_WIDTH: tl.constexpr, KEY_BLOCK: tl.constexpr, VALUE_WIDTH: tl.constexpr, VALUE_BLOCK: tl.constexpr,
    CHUNK_SIZE: tl.constexpr, IS_LATENT: tl.constexpr,
    SCALE: tl.constexpr, SOFTCAP: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    SHARED: tl.constexpr = HEADS // KV_HEADS
    job, kv_head, first_row = tl.program_id(0), tl.program_id(1), tl.program_id(2) * ROWS
    first_token, count, start, table, part, parts = _job(jobs, job)
    if first_row >= count * SHARED:
        return
    rows = first_row + tl.arange(0, ROWS)
    offsets, heads = rows // SHARED, kv_head * SHARED + rows % SHARED
    tokens, real = (first_token + offsets).to(tl.int64), offsets < count
    queries = query + tokens * query_stride + heads * query_head_stride
    own = _read(queries, real, KEY_WIDTH, KEY_BLOCK)
    if IS_LATENT:
        own_latent = _read(queries + KEY_WIDTH, real, VALUE_WIDTH, VALUE_BLOCK)

    first_key, end_key = tl.maximum(0, _first_key(start, window, CHUNK_SIZE)), start + count
    first_keys = _first_key(start + offsets, window, CHUNK_SIZE)
    span = tl.cdiv(end_key - first_key, parts * KEYS) * KEYS
    first_key += part * span
    end_key = tl.minimum(end_key, first_key + span)

    # A finite initial maximum avoids inf - inf for a query that sees none of a block's keys.
    peak = tl.full([ROWS], -1e30, tl.float32)
    weight = tl.zeros([ROWS], tl.float32)
    if sinks is not None:  # one more key in the first part, whose value is zero
        peak = tl.where(part == 0, tl.load(sinks + heads).to(tl.float32) * _LOG2_E, peak)
        weight = tl.where(part == 0, 1.0, weight)
    total = tl.zeros([ROWS, VALUE_BLOCK], tl.float32)
    for block in range(first_key, end_key, KEYS):
        positions = block + tl.arange(0, KEYS)
        written = positions < end_key  # any other slot may hold NaN, which a weight of 0 would not cancel
        page = tl.load(pages + table + positions // PAGE_SIZE, mask=written, other=0)
        at = (page * PAGE_SIZE + positions % PAGE_SIZE) * KV_HEADS + kv_head
        own_keys = _read(keys + at * KEY_WIDTH, written, KEY_WIDTH, KEY_BLOCK)
        own_values = _read(values + at * VALUE_WIDTH, written, VALUE_WIDTH, VALUE_BLOCK)

        scores = tl.dot(own, tl.trans(own_keys), input_precision="ieee")
        if IS_LATENT:
            scores = tl.dot(own_latent, tl.trans(own_values), scores, input_precision="ieee")
        if SOFTCAP > 0:
            scores = _tanh(scores * (SCALE / SOFTCAP)) * (SOFTCAP * _LOG2_E)
        else:
            scores *= SCALE * _LOG2_E
        is_visible = (positions[None, :] <= (start + offsets)[:, None]) & (positions[None, :] >= first_keys[:, None])
        scores = tl.where(is_visible & written[None, :], scores, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
        weight = weight * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(own_values.dtype), own_values, total * decay[:, None], input_precision="ieee")
        peak = new_peak

    weight = tl.where(weight == 0, 1.0, weight)
    result = total / weight[:, None]
    if parts == 1:
        _write(output + (tokens * HEADS + heads) * VALUE_WIDTH, real, result, VALUE_WIDTH, VALUE_BLOCK)
    else:
        places = (job * TILE_TOKENS + offsets) * HEADS + heads
        _write(partials + places * VALUE_WIDTH, real, result, VALUE_WIDTH, VALUE_BLOCK)
        tl.store(log_weights + places, peak + tl.log2(weight), mask=real)


@triton.jit(do_not_specialize_on_alignment=["jobs"])
def _merge(
    output, partials, log_weights, jobs,
    HEADS: tl.constexpr, TILE_TOKENS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    """Merges the partial results of each split tile. The tile's jobs divide its tokens between them."""
    job, head = tl.program_id(0), tl.program_id(1)
    first_token, count, _, _, part, parts = _job(jobs, job)
    if parts <= 1:
        return
    all_parts, columns = tl.arange(0, PARTS), tl.arange(0, BLOCK)
    for offset in range(part, count, parts):
        places = ((job - part + all_parts) * TILE_TOKENS + offset) * HEADS + head
        logs = tl.load(log_weights + places, mask=all_parts < parts, other=float("-inf"))
        weights = tl.exp2(logs - tl.max(logs, 0))
        results = _read(partials + places * WIDTH, all_parts < parts, WIDTH, BLOCK)
        result = tl.sum(results * weights[:, None], 0) / tl.sum(weights, 0)
        at = (first_token + offset).to(tl.int64) * HEADS + head
        tl.store(output + at * WIDTH + columns, result, mask=columns < WIDTH)


@triton.jit
def _first_key(position, window, CHUNK_SIZE: tl.constexpr):
    if CHUNK_SIZE > 0:
        return position // CHUNK_SIZE * CHUNK_SIZE
    return position - window + 1


@triton.jit
def _job(jobs, job):
    """Loads the fields of a `cuda.layout.Job`."""
    at = jobs + job * 6
    first_token, count, start = tl.load(at).to(tl.int32), tl.load(at + 1).to(tl.int32), tl.load(at + 2).to(tl.int32)
    table, part, parts = tl.load(at + 3), tl.load(at + 4).to(tl.int32), tl.load(at + 5).to(tl.int32)
    return first_token, count, start, table, part, parts


@triton.jit
def _read(starts, wanted, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Loads `WIDTH` values from each pointer in `starts` where `wanted` is set, padded with zeros."""
    columns = tl.arange(0, BLOCK)[None, :]
    return tl.load(starts[:, None] + columns, mask=wanted[:, None] & (columns < WIDTH), other=0.0)


@triton.jit
def _write(starts, wanted, numbers, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)[None, :]
    tl.store(starts[:, None] + columns, numbers, mask=wanted[:, None] & (columns < WIDTH))


@triton.jit
def _tanh(x):
    falling = tl.exp(-2 * tl.abs(x))
    return tl.where(x < 0, falling - 1, 1 - falling) / (1 + falling)
