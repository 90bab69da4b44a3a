"""Linear and embedding layers with quantized weights. They compute in float32, on inputs rounded to 8 bits."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from maskwright.engine.models.packing import Packed
from maskwright.engine.quantization.matrix import QuantizedMatrix, best_kernel
from maskwright.engine.quantization.rows import QuantizedRows


class QuantizedLinear(Packed):
    """Its outputs are those of `parts`, concatenated. A fused layer has several if their formats differ."""

    def __init__(self, parts: Sequence[QuantizedRows], bias: torch.Tensor | None) -> None:
        super().__init__((sum(map(len, parts)), parts[0].width), torch.float32, bias)
        runs: list[list[QuantizedRows]] = []
        for part in parts:
            if runs and part.is_like(runs[-1][0]):
                runs[-1].append(part)
            else:
                runs.append([part])
        self.matrices = [QuantizedMatrix(QuantizedRows.join(run) if run[1:] else run[0]) for run in runs]
        self._first_columns = [0, *accumulate(matrix.height for matrix in self.matrices[:-1])]
        self.label = f"quantized weights ({best_kernel()})"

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
        self._matrix = matrix

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self._matrix.rows(input_ids.flatten()).dense().mul(self._scale).unflatten(0, input_ids.shape)


def is_lookup(layer: torch.nn.Module) -> bool:
    """Whether `layer` only looks up rows, and at most multiplies them by a constant, as Gemma's does."""
    is_scaled = isinstance(layer, torch.nn.Embedding) and type(layer).__name__.endswith("ScaledWordEmbedding")
    return is_scaled or type(layer) is torch.nn.Embedding


def is_quantized(model: torch.nn.Module) -> bool:
    return any(isinstance(layer, QuantizedLinear) for layer in model.modules())
