"""Routes the token-mixing functions of transformers' recurrent and convolutional layers to a `StatePass`.

Everything else in such a layer works token by token, and so runs on a flattened batch as it is. Each modeling file has
its own copy of these functions. They are wrapped once and for good, and calls without `CURRENT_STATES` pass through.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus
from transformers.activations import ACT2FN

from maskwright.engine.models.states import Scan, StatePass

CURRENT_STATES: ContextVar[StatePass | None] = ContextVar("states", default=None)


def hook_recurrent_layers(model: torch.nn.Module) -> bool:
    """Wraps the functions in the files that define `model`. Returns whether there are any."""
    files = [vars(sys.modules[name]) for name in {type(module).__module__ for module in model.modules()}]
    found = [(file, name) for file in files for name in _REPLACEMENTS.keys() & file.keys()]
    for file, name in found:
        if not hasattr(file[name], "is_state_hook"):
            file[name] = _wrap(file[name], _REPLACEMENTS[name])
    return bool(found)


def _wrap(original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original, updated=())
    def dispatch(*arguments: Any, **options: Any) -> Any:
        states = CURRENT_STATES.get()
        return original(*arguments, **options) if states is None else replacement(states, *arguments, **options)

    vars(dispatch)["is_state_hook"] = True
    return dispatch


def _convolution(
    states: StatePass, conv1d: Any, inputs: Tensor, cache: None, layer_idx: int, activation: str | None = None, **_: Any
) -> Tensor:
    outputs = states.convolve(inputs[0].T.contiguous(), conv1d.weight[:, 0], conv1d.bias)
    return (outputs if activation is None else ACT2FN[activation](outputs)).T[None]


def _mamba(
    states: StatePass, layer: Any, inputs: Tensor, dt: Tensor, b: Tensor, c: Tensor, gate: Tensor, cache: None, **_: Any
) -> Tensor:
    """One head as wide as the layer. `inputs`, `dt` and `gate` are `[1, channels, tokens]`."""
    values, steps = inputs.permute(2, 0, 1).float(), dt.permute(2, 0, 1).float()
    steps = softplus(steps if layer.dt_proj.bias is None else steps + layer.dt_proj.bias)
    scan = Scan(c.transpose(0, 1), b.transpose(0, 1), values * steps, steps, rates=-layer.A_log.float().exp().T)
    return (states.scan(scan).addcmul_(values, layer.D).permute(1, 2, 0) * silu(gate)).to(inputs.dtype)


def _mamba2(
    states: StatePass, layer: Any, inputs: Tensor, b: Tensor, c: Tensor, dt: Tensor, cache: None, **_: Any
) -> Tensor:
    values = inputs[0].unflatten(1, (layer.num_heads, -1)).float()
    query, key = (part[0].unflatten(1, (layer.n_groups, -1)) for part in (c, b))
    steps = softplus(dt[0].float() + layer.dt_bias).clamp(*layer.time_step_limit)[..., None]
    decay = (-steps * layer.A_log.float().exp()[:, None]).exp().expand(-1, -1, key.shape[2])
    return states.scan(Scan(query, key, values * steps, decay)).addcmul_(values, layer.D[:, None]).flatten(1)[None]


def _delta_rule(
    states: StatePass,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    """`g` is the log decay: one per head in Gated DeltaNet, and one per key channel in Kimi Delta Attention."""
    query, key, width = query[0].float(), key[0].float(), key.shape[3]
    if use_qk_l2norm_in_kernel:
        query, key = (part * (part.square().sum(2, keepdim=True) + 1e-6).rsqrt() for part in (query, key))
    decay = torch.atleast_3d(g[0].float().exp()).expand(-1, -1, width)
    return states.scan(Scan(query * width**-0.5, key, value[0], decay, beta[0])).to(value.dtype)[None], None


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolution,
    "mamba_scan_forward": _mamba,
    "mamba2_scan_forward": _mamba2,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
}
