"""Compares a kernel for the recurrent scan with its torch reference."""

import torch

from maskwright.engine.models.states import DISCARD, EMPTY, Scan, StateCache, StateInputs, StatePass, lay_out_states
from maskwright.engine.scheduling.batch import CacheState, Chunk

SCANS = ["mamba", "mamba2", "delta rule"]


def random_scan(kind, tokens, value_width, key_width=6):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.rand(shape, generator=generator)

    query, key, value = draw(tokens, 2, key_width), draw(tokens, 2, key_width) - 0.5, draw(tokens, 4, value_width)
    if kind == "mamba":
        return Scan(query, key, value, draw(tokens, 4, value_width), rates=-draw(key_width, value_width))
    return Scan(query, key, value, draw(tokens, 4, key_width), draw(tokens, 4) if kind == "delta rule" else None)


def compare_scans(state_pass, kind, value_width, device):
    """A new sequence that saves two states, two that start from one shared state, and two padding tokens."""
    spans = [(0, 5, {2: 3, 5: 1}), (8, 9, {8: 0, 9: 4}), (8, 11, {8: 0, 11: 2})]
    chunks = [Chunk([], start, end, 0, CacheState(states=states)) for start, end, states in spans]
    results = []
    for runner, place in ((state_pass, device), (StatePass, "cpu")):
        scan = Scan._make(None if part is None else part.to(place) for part in random_scan(kind, 11, value_width))
        cache = StateCache(6)
        states = cache.layer(0, scan.value, 4, 6, value_width)
        states[1:6], states[0] = torch.nan, scan.value[:6].transpose(0, 1)
        fields = zip(lay_out_states(chunks), ([EMPTY] * 2, [], [DISCARD] * 2, [], []), strict=True)
        inputs = StateInputs._make(torch.tensor(field + padding, device=place) for field, padding in fields)
        results.append([runner(inputs, cache).scan(scan).cpu(), states[:6].cpu()])
    torch.testing.assert_close(*results, equal_nan=True)
    outputs, states = results[0]
    assert outputs.isfinite().all() and states[:5].isfinite().all()
