"""Linear and embedding layers with quantized weights. They compute in float32, on inputs rounded to 8 bits."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from maskwright.engine.models.packing import Packed
from maskwright.engine.quantization.matrix import QuantizedMatrix, best_kernel
from maskwright.engine.quantization.rows import QuantizedRows


class QuantizedLinear(Packed):
    """Its outputs are those of `matrices`, concatenated. A fused layer has several if their formats differ."""

    def __init__(self, matrices: Sequence[QuantizedMatrix], bias: torch.Tensor | None) -> None:
        *self._first_columns, height = accumulate((matrix.height for matrix in matrices), initial=0)
        super().__init__((height, matrices[0].width), torch.float32, bias)
        self.matrices = matrices
        self.label = f"quantized weights ({best_kernel()})"

    @classmethod
    def of(cls, parts: Sequence[QuantizedRows], bias: torch.Tensor | None = None) -> "QuantizedLinear":
        runs: list[list[QuantizedRows]] = []
        for part in parts:
            if runs and part.is_like(runs[-1][0]):
                runs[-1].append(part)
            else:
                runs.append([part])
        return cls([QuantizedMatrix(QuantizedRows.join(run)) for run in runs], bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        *tokens, width = inputs.shape
        if width != self.in_features:
            raise ValueError(f"the layer takes {self.in_features} inputs, not {width}")
        inputs = inputs.float().contiguous()
        outputs = inputs.new_empty(*tokens, self.out_features)
        for matrix, first_column in zip(self.matrices, self._first_columns, strict=True):
            matrix.multiply(inputs, outputs, first_column)
        return outputs if self.bias is None else outputs.add_(self.bias)

    def dense(self) -> torch.Tensor:
        return torch.cat([matrix.rows().dense() for matrix in self.matrices])


class QuantizedEmbedding(torch.nn.Module):
    """Replaces a layer that `is_lookup`. With tied weights, `matrix` is also the head's."""

    def __init__(self, layer: Any, matrix: QuantizedMatrix) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim, self.padding_idx = matrix.height, matrix.width, layer.padding_idx
        self.weight = torch.empty(0)  # some models read `weight.dtype`
        self._scale = float(getattr(layer, "embed_scale", 1))
        self.matrix = matrix

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.matrix.rows(input_ids.flatten()).dense().mul(self._scale).unflatten(0, input_ids.shape)


def is_lookup(layer: torch.nn.Module) -> bool:
    """Whether `layer` only looks up rows, and at most multiplies them by a constant, as Gemma's does."""
    is_scaled = isinstance(layer, torch.nn.Embedding) and type(layer).__name__.endswith("ScaledWordEmbedding")
    return is_scaled or type(layer) is torch.nn.Embedding


def is_quantized(model: torch.nn.Module) -> bool:
    return any(isinstance(layer, QuantizedLinear) for layer in model.modules())
