"""A fused forward pass for Llama-like models, with a third of the operations of transformers' layers.

On a CPU, Python and dispatch overhead around small operations can take half of a decode step.
"""

import inspect
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch.nn.functional import rms_norm, silu

from maskwright.engine.cpu import is_native
from maskwright.engine.cpu import layers as native
from maskwright.engine.lora.layers import base_of, carry_over
from maskwright.engine.models.attention import AttentionSpec, Pattern
from maskwright.engine.models.forward_batch import ForwardBatch
from maskwright.engine.models.packing import Packer, is_plain, linear
from maskwright.engine.quantization.layers import QuantizedLinear

_DECODERS = ("LlamaModel", "MistralModel", "Qwen2Model", "Qwen3Model")

Operation = Callable[[torch.Tensor], torch.Tensor]


class FusedSlice(torch.nn.Module):
    """One projection's columns of a fused linear layer. It keeps the model's own `forward` working after `fuse`."""

    def __init__(self, whole: torch.nn.Module, columns: torch.Tensor) -> None:
        super().__init__()
        self.whole = whole
        self.columns = columns

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.whole(inputs).index_select(-1, self.columns)
        return outputs


def can_fuse(model: Any) -> bool:
    """Whether `FusedDecoder` can run `model`, which is a language model or a multimodal model around one."""
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    return (
        type(decoder).__name__ in _DECODERS
        and all(type(each).__module__.startswith("transformers.models.") for each in (model, decoder))
        and _images_only_replace_embeddings(model)
        and decoder.config.hidden_act == "silu"
        and all(_has_plain_projections(layer) for layer in decoder.layers)
        and not any(each._forward_hooks or each._forward_pre_hooks for each in (model, head, *decoder.modules()))
    )


def _images_only_replace_embeddings(model: Any) -> bool:
    """Whether an image changes nothing but its placeholders' embeddings, which a probe on text cannot tell.

    Token types give an image its own attention mask or positions, and indicator tokens have their own embeddings.
    """
    return not (
        any(name.endswith("token_type_ids") for name in inspect.signature(model.forward).parameters)
        or hasattr(model.base_model, "get_rope_index")
        or hasattr(model.config, "visual_indicator_token_ids")
    )


def _has_plain_projections(layer: Any) -> bool:
    """Whether the projections to be fused are ordinary, ours or fused already, and not a quantization library's."""
    attention, mlp = layer.self_attn, layer.mlp
    projections = (attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj)
    bases = [base_of(each) for each in projections]
    return all(map(is_plain, bases)) or set(map(type, bases)) in ({QuantizedLinear}, {FusedSlice})


def fuse(model: Any, packer: Packer | None) -> None:
    """Fuses each layer's QKV projections into one matmul, and likewise its gate and up projections."""
    for layer in model.get_decoder().layers:
        attention = layer.self_attn
        if not isinstance(attention.q_proj, FusedSlice):
            _join(attention, ("q_proj", "k_proj", "v_proj"), packer, rotated=("q_proj", "k_proj"))
            _join(layer.mlp, ("gate_proj", "up_proj"), packer)


def _join(owner: Any, names: tuple[str, ...], packer: Packer | None, rotated: tuple[str, ...] = ()) -> None:
    parts = [getattr(owner, name) for name in names]
    sizes = [part.out_features for part in parts]
    orders = [torch.arange(size, device=parts[0].weight.device) for size in sizes]
    orders = [
        _interleave(own, owner.head_dim) if name in rotated else own for name, own in zip(names, orders, strict=True)
    ]
    order = torch.cat([own + first for own, first in zip(orders, accumulate(sizes, initial=0), strict=False)])
    bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])[order]
    if isinstance(base_of(parts[0]), QuantizedLinear):
        rows = [part.matrices[0].rows(own) for part, own in zip(parts, orders, strict=True)]
        whole: torch.nn.Module = QuantizedLinear.of(rows, bias)
    else:
        whole = (packer or linear)(torch.cat([part.weight for part in parts])[order], bias)
    whole = carry_over(parts, whole, order)
    for name, columns in zip(names, order.argsort().split(sizes), strict=True):
        setattr(owner, name, FusedSlice(whole, columns))


def _interleave(values: torch.Tensor, head_width: int) -> torch.Tensor:
    """Interleaves the two halves of each head, so that each RoPE pair is one complex number.

    Queries and keys are permuted alike, so their dot products do not change.
    """
    return values.view(-1, 2, head_width // 2).transpose(1, 2).flatten()


class TorchLayers:
    """The operations between matmuls, in torch. `cpu/layers.py` has the native versions."""

    @staticmethod
    def add_and_norm(
        hidden: torch.Tensor, change: torch.Tensor | None, weight: torch.Tensor, epsilon: float
    ) -> torch.Tensor:
        """Adds `change` to `hidden` in place, and returns the RMS norm of that."""
        return rms_norm(hidden if change is None else hidden.add_(change), weight.shape, weight, epsilon)

    @staticmethod
    def rotate(
        heads: torch.Tensor, count: int, freqs_cis: torch.Tensor, norms: torch.Tensor | None, epsilon: float
    ) -> None:
        """Applies RoPE in place to each token's first `count` heads, after their RMS norm if there are `norms`."""
        exact = heads[:, :count].float()
        if norms is not None:
            exact = rms_norm(exact, exact.shape[2:], None, epsilon) * norms
        heads[:, :count] = (exact.view(torch.complex64) * freqs_cis[:, None]).view(torch.float32)

    @staticmethod
    def silu_gate(gate_up: torch.Tensor) -> torch.Tensor:
        gate, up = gate_up.chunk(2, 1)
        return silu(gate).mul_(up)


class _Layer(NamedTuple):
    attention_norm: torch.Tensor
    query_key_value: Operation
    head_norms: torch.Tensor | None
    """Qwen3's QK-norm weights, one row per query and key head."""
    output: Operation
    mlp_norm: torch.Tensor
    gate_up: Operation
    down: Operation
    attention: AttentionSpec


class FusedDecoder:
    """The forward pass of a model after `fuse`. `patterns` has each layer's attention pattern."""

    def __init__(self, model: Any, patterns: list[Pattern]) -> None:
        self._backbone, self._head = model.get_decoder(), model.get_output_embeddings()
        config = self._backbone.config
        self._heads, self._kv_heads = config.num_attention_heads, config.num_key_value_heads
        self._head_width: int = self._backbone.layers[0].self_attn.head_dim
        self._epsilon: float = config.rms_norm_eps
        self._ops = native if is_native(model.device, model.dtype) else TorchLayers
        self._layers = [self._read(*pair) for pair in zip(self._backbone.layers, patterns, strict=True)]

    def __call__(self, batch: ForwardBatch) -> torch.Tensor:
        tokens, rows = batch.tokens, batch.rows
        ops, epsilon, freqs_cis = self._ops, self._epsilon, self._freqs_cis(batch.positions)
        hidden, change = self._backbone.embed_tokens(tokens), None
        if batch.images is not None and len(batch.images.rows):
            hidden[batch.images.rows] = batch.images.embeddings.to(hidden.dtype)
        counts = (self._heads, self._kv_heads, self._kv_heads)
        shape = (len(tokens), sum(counts), self._head_width)
        for layer in self._layers:
            heads = layer.query_key_value(ops.add_and_norm(hidden, change, layer.attention_norm, epsilon)).view(shape)
            ops.rotate(heads, self._heads + self._kv_heads, freqs_cis, layer.head_norms, epsilon)
            query, key, value = heads.split_with_sizes(counts, 1)
            attended = batch.attention.attend(query, key, value, layer.attention).flatten(1)
            # Rows without logits only had to fill the KV cache. Adapters are routed by token, so they keep all rows.
            if layer is self._layers[-1] and batch.adapters is None:
                hidden, attended = hidden[rows], attended[rows]
                if not len(rows):
                    return hidden.new_empty(0, self._head.out_features)
            normed = ops.add_and_norm(hidden, layer.output(attended), layer.mlp_norm, epsilon)
            change = layer.down(ops.silu_gate(layer.gate_up(normed)))
        normed = ops.add_and_norm(hidden, change, self._backbone.norm.weight, epsilon)
        logits: torch.Tensor = self._head(normed if batch.adapters is None else normed[rows])
        return logits

    def _freqs_cis(self, positions: torch.Tensor) -> torch.Tensor:
        """Returns the RoPE rotations as `[tokens, head_width / 2]` complex numbers."""
        cos, sin = self._backbone.rotary_emb(positions.float(), positions[None])
        return torch.complex(cos, sin)[0, :, : self._head_width // 2].contiguous()

    def _read(self, layer: Any, pattern: Pattern) -> _Layer:
        attention, mlp, norms = layer.self_attn, layer.mlp, None
        if hasattr(attention, "q_norm"):
            weights = [attention.q_norm.weight] * self._heads + [attention.k_norm.weight] * self._kv_heads
            norms = _interleave(torch.cat(weights), self._head_width).view(len(weights), -1)
        # Calling `forward` directly skips hook dispatch. `can_fuse` checked that there are no hooks.
        return _Layer(
            layer.input_layernorm.weight,
            attention.q_proj.whole.forward,
            norms,
            attention.o_proj.forward,
            layer.post_attention_layernorm.weight,
            mlp.gate_proj.whole.forward,
            mlp.down_proj.forward,
            AttentionSpec(attention.scaling, pattern),
        )
