"""Recurrent and convolutional layers in plain torch, for a ragged batch.

Such a layer keeps one fixed-size state per sequence instead of keys and values. States live in slots. A chunk reads the
state at its start from one slot and saves later states to others, so a pass never overwrites its own input.
"""

from typing import NamedTuple

import torch

from maskwright.engine.scheduling.batch import Chunk

EMPTY, DISCARD = -1, -2
"""Two extra slots: the zeros that a sequence starts from, and a scratch slot for states that are not saved."""


class StateCache:
    """States by layer and slot."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._layers: list[torch.Tensor] = []

    @property
    def state_bytes(self) -> int:
        return sum(states[0].nbytes for states in self._layers)

    def layer(self, layer: int, like: torch.Tensor, *shape: int) -> torch.Tensor:
        """Returns the layer's `[slots, *shape]` states. The first call allocates them."""
        if layer == len(self._layers):
            self._layers.append(like.new_empty(self._slots + 2, *shape))
            self._layers[layer][EMPTY].zero_()
        return self._layers[layer]


class StateInputs(NamedTuple):
    """Which slots a pass reads and writes. The first three have one entry per token."""

    sources: torch.Tensor
    """The slot of the state at the start of the token's chunk."""
    offsets: torch.Tensor
    """The token's index in its chunk."""
    targets: torch.Tensor
    """The slot that gets the state after this token, or `DISCARD`."""
    saved: torch.Tensor
    """The indices of at least all tokens that have a target."""
    spans: torch.Tensor
    """Each chunk's first token and token count, flattened. Padding tokens belong to no span."""


def lay_out_states(chunks: list[Chunk]) -> list[list[int]]:
    """Returns the fields of `StateInputs`."""
    sources: list[int] = []
    offsets: list[int] = []
    spans: list[int] = []
    saved: dict[int, int] = {}
    for chunk in chunks:
        states, first, count = chunk.cache_state.states, len(sources), chunk.end - chunk.start
        spans += first, count
        sources += [states[chunk.start] if chunk.start else EMPTY] * count
        offsets += range(count)
        saved |= {first + at - 1 - chunk.start: slot for at, slot in states.items() if chunk.start < at <= chunk.end}
    return [sources, offsets, [saved.get(token, DISCARD) for token in range(len(sources))], list(saved), spans]


class Scan(NamedTuple):
    """A linear recurrence in float32, which covers Mamba, Mamba 2, Gated DeltaNet and Kimi Delta Attention.

    Each head has a `[key_width, value_width]` state. A token decays it, adds the outer product of its key and value,
    and outputs the product of its query with the result. Tensors are `[tokens, heads, width]`.
    """

    query: torch.Tensor
    key: torch.Tensor
    """This and `query` may have fewer heads, each shared by a group."""
    value: torch.Tensor
    decay: torch.Tensor
    """The factor for each row of the state. With `rates`, the time step for each column instead."""
    beta: torch.Tensor | None = None
    """`[tokens, heads]`, for the delta rule: the value becomes `beta * (value - key @ state)`."""
    rates: torch.Tensor | None = None
    """`[key_width, value_width]`, for Mamba: the factors are `exp(decay * rates)`."""


class StatePass:
    """One forward pass's access to the state cache. Layers are told apart by the order of their calls."""

    def __init__(self, inputs: StateInputs, cache: StateCache) -> None:
        self._inputs = inputs
        self._cache = cache
        self._layers = 0

    def convolve(self, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """A depthwise causal convolution of `[tokens, channels]`. The state is a sequence's last inputs."""
        sources, offsets, targets, saved, _ = self._inputs
        channels, size = weight.shape
        states = self._next_layer(inputs, size - 1, channels)
        taps = [
            inputs.roll(back, 0).where(offsets[:, None] >= back, states[sources, (offsets - back).clamp(max=-1)])
            for back in range(size - 1, 0, -1)
        ] + [inputs]
        states[targets[saved]] = torch.stack([tap[saved] for tap in taps], 1)[:, 1:]
        outputs = torch.zeros_like(inputs, dtype=torch.float32)
        for tap, factors in zip(taps, weight.unbind(1), strict=True):
            outputs.addcmul_(tap, factors)
        return (outputs if bias is None else outputs.add_(bias)).to(inputs.dtype)

    def scan(self, scan: Scan) -> torch.Tensor:
        """Returns `[tokens, heads, value_width]`."""
        scan = Scan._make(None if part is None else part.float().contiguous() for part in scan)
        _, heads, value_width = scan.value.shape
        outputs = torch.zeros_like(scan.value)
        self._scan(scan, self._next_layer(outputs, heads, scan.key.shape[2], value_width), outputs)
        return outputs

    def _scan(self, scan: Scan, states: torch.Tensor, outputs: torch.Tensor) -> None:
        shared = scan.value.shape[1] // scan.key.shape[1]
        queries, keys = (part.repeat_interleave(shared, 1)[..., None] for part in (scan.query, scan.key))
        sources, targets = self._inputs.sources.tolist(), self._inputs.targets.tolist()
        for first, count in self._inputs.spans.view(-1, 2).tolist():
            state = states[sources[first]]
            for token in range(first, first + count):
                decay, value = scan.decay[token], scan.value[token]
                state = state * (decay[..., None] if scan.rates is None else (decay[:, None] * scan.rates).exp())
                if scan.beta is not None:
                    value = scan.beta[token, :, None] * (value - (keys[token] * state).sum(1))
                state = state.addcmul_(keys[token], value[:, None])
                outputs[token] = (queries[token] * state).sum(1)
                if targets[token] != DISCARD:
                    states[targets[token]] = state

    def _next_layer(self, like: torch.Tensor, *shape: int) -> torch.Tensor:
        self._layers += 1
        return self._cache.layer(self._layers - 1, like, *shape)
