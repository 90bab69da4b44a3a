# mypy: allow-untyped-defs
"""The recurrent scan in Triton. The torch reference is `StatePass` in `models/states.py`.

A program scans one chunk, one head and a block of the state's columns, which it keeps in registers. Chunks are read
from device memory, so one launch grid serves any mix of decode and prefill.
"""

import torch
import triton
import triton.language as tl

from maskwright.engine.kernels.launch import launch
from maskwright.engine.models.states import DISCARD, Scan, StateInputs

_STATE_BLOCK = 4096
"""Numbers of a state per program: 32 registers for each thread of four warps."""
_DISCARD = tl.constexpr(DISCARD)


def scan_with_triton(scan: Scan, states: torch.Tensor, outputs: torch.Tensor, inputs: StateInputs) -> None:
    _, heads, key_width, value_width = states.shape
    key_block = triton.next_power_of_2(key_width)
    value_block = min(triton.next_power_of_2(value_width), max(1, _STATE_BLOCK // key_block))
    launch(
        _scan,
        (len(inputs.spans) // 2, heads, triton.cdiv(value_width, value_block)),
        *(*scan, states, outputs, inputs.sources, inputs.targets, inputs.spans),
        HEADS=heads,
        KEY_HEADS=scan.key.shape[1],
        KEY_WIDTH=key_width,
        KEY_BLOCK=key_block,
        VALUE_WIDTH=value_width,
        VALUE_BLOCK=value_block,
    )


@triton.jit(do_not_specialize_on_alignment=["sources", "targets", "spans"])
def _scan(
    queries, keys, values, decays, betas, rates, states, outputs, sources, targets, spans,
    HEADS: tl.constexpr, KEY_HEADS: tl.constexpr,
    KEY_WIDTH: tl.constexpr, KEY_BLOCK: tl.constexpr, VALUE_WIDTH: tl.constexpr, VALUE_BLOCK: tl.constexpr,
):  # fmt: skip
    STATE_SIZE: tl.constexpr = KEY_WIDTH * VALUE_WIDTH
    span, head = spans + 2 * tl.program_id(0), tl.program_id(1)
    first, count = tl.load(span), tl.load(span + 1)
    if count == 0:
        return
    rows, columns = tl.arange(0, KEY_BLOCK), tl.program_id(2) * VALUE_BLOCK + tl.arange(0, VALUE_BLOCK)
    is_row, is_column = rows < KEY_WIDTH, columns < VALUE_WIDTH
    cells, is_cell = rows[:, None] * VALUE_WIDTH + columns[None, :], is_row[:, None] & is_column[None, :]
    source = tl.load(sources + first)
    state = tl.load(states + (source * HEADS + head) * STATE_SIZE + cells, mask=is_cell & (source >= 0), other=0.0)
    if rates is not None:
        own_rates = tl.load(rates + cells, mask=is_cell, other=0.0)

    for token in range(first, first + count):
        row = token * HEADS + head
        shared = (token * KEY_HEADS + head // (HEADS // KEY_HEADS)) * KEY_WIDTH + rows
        at = row * VALUE_WIDTH + columns
        key = tl.load(keys + shared, mask=is_row, other=0.0)[:, None]
        value = tl.load(values + at, mask=is_column, other=0.0)
        if rates is not None:
            state *= tl.exp(tl.load(decays + at, mask=is_column, other=0.0)[None, :] * own_rates)
        else:
            state *= tl.load(decays + row * KEY_WIDTH + rows, mask=is_row, other=0.0)[:, None]
        if betas is not None:
            value = tl.load(betas + row) * (value - tl.sum(key * state, 0))
        state += key * value[None, :]
        query = tl.load(queries + shared, mask=is_row, other=0.0)[:, None]
        tl.store(outputs + at, tl.sum(query * state, 0), mask=is_column)
        target = tl.load(targets + token)
        if target != _DISCARD:
            tl.store(states + (target * HEADS + head) * STATE_SIZE + cells, state, mask=is_cell)
