"""Builds a model from a GGUF file without expanding its weights. transformers supplies the names and the quirks."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from accelerate import init_empty_weights
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers import modeling_gguf_pytorch_utils as conversion

from maskwright.engine.models.experts import SplitExperts, is_experts
from maskwright.engine.models.packing import is_plain
from maskwright.engine.quantization.gguf_blocks import FORMATS, read_blocks
from maskwright.engine.quantization.layers import QuantizedEmbedding, QuantizedLinear, is_lookup
from maskwright.engine.quantization.matrix import QuantizedMatrix
from maskwright.engine.quantization.rows import QuantizedRows, round_weights
from maskwright.reporting import first_line

logger = logging.getLogger(__name__)

_FLOATS = ("F32", "F16", "BF16")
_ROWS_AT_ONCE = 2048


def load_in_blocks(path: Path, description: Any, max_bits: int = 8) -> PreTrainedModel | None:
    """Layers of over `max_bits` bits are expanded, to be quantized again. None if transformers must expand them all."""
    reader = gguf.GGUFReader(path)
    if all(tensor.tensor_type.name in _FLOATS for tensor in reader.tensors):
        return None
    try:
        model = _Builder(reader, description, max_bits).build()
        with torch.no_grad():  # an architecture may read a layer's weight without calling the layer
            model(input_ids=torch.zeros(1, 2, dtype=torch.int64), use_cache=False)
    except Exception as reason:
        logger.warning("%s is expanded to floats, which takes more memory: %s", path.name, first_line(reason))
        return None
    return model


class _Builder:
    def __init__(self, reader: gguf.GGUFReader, description: Any, max_bits: int) -> None:
        with init_empty_weights(include_buffers=False):
            self._model: Any = AutoModelForCausalLM.from_config(description, dtype=torch.float32).eval()
        architecture = reader.fields["general.architecture"].contents()
        self._processor = conversion.TENSOR_PROCESSORS.get(architecture, conversion.TensorProcessor)(
            description.to_dict()
        )
        self._names: dict[str, str] = conversion.get_gguf_hf_weights_map(self._model, self._processor)
        self._tensors, self._max_bits = reader.tensors, max_bits

    def build(self) -> PreTrainedModel:
        model = self._model
        kept: defaultdict[str, list[gguf.ReaderTensor]] = defaultdict(list)
        expanded: dict[str, torch.Tensor] = {}
        for tensor in self._tensors:
            if owner := self._owner(tensor):
                kept[owner].append(tensor)
            else:
                self._expand(tensor, expanded)
        model.load_state_dict(expanded, strict=False, assign=True)
        head = model.get_output_embeddings()
        for name, tensors in kept.items():
            model.set_submodule(name, self._quantized(model.get_submodule(name), tensors))
        if model.config.tie_word_embeddings and model.get_output_embeddings() is head:
            if isinstance(embedding := model.get_input_embeddings(), QuantizedEmbedding):
                model.set_output_embeddings(QuantizedLinear([embedding.matrix], head.bias))
            else:
                head.weight = embedding.weight
        if missing := [name for name, weight in model.named_parameters() if weight.is_meta]:
            raise ValueError(f"no tensor was found for {missing[0]}")
        built: PreTrainedModel = model.requires_grad_(False)
        return built

    def _owner(self, tensor: gguf.ReaderTensor) -> str | None:
        """The name of the module that can keep `tensor` in blocks, if any."""
        kind = tensor.tensor_type.name
        name = self._names.get(tensor.name) or self._names.get(tensor.name.removesuffix(".weight"))
        if kind in _FLOATS or name is None:
            return None
        owner = name.rpartition(".")[0]
        module = self._model.get_submodule(owner)
        if is_lookup(module) or module is self._model.get_output_embeddings():
            return owner
        is_projection = is_plain(module) or (is_experts(module) and module.has_gate and not module.is_transposed)
        return owner if is_projection and (FORMATS[kind][0] if kind in FORMATS else 8) <= self._max_bits else None

    def _expand(self, tensor: gguf.ReaderTensor, expanded: dict[str, torch.Tensor]) -> None:
        weights, name = self._convert(gguf.dequantize(tensor.data, tensor.tensor_type), tensor.name, expanded)
        if name in self._names:
            expanded[self._names[name]] = torch.tensor(weights, dtype=torch.float32)

    def _convert(self, weights: Any, name: str, expanded: dict[str, torch.Tensor]) -> tuple[Any, str | None]:
        result = self._processor.process(
            weights=weights, name=name, tensor_key_mapping=self._names, parsed_parameters={"tensors": expanded}
        )
        return result.weights, result.name

    def _quantized(self, module: Any, tensors: list[gguf.ReaderTensor]) -> torch.nn.Module:
        if is_experts(module):
            return _experts(module, tensors)
        [tensor] = tensors
        # llama.cpp reorders the rows of some projections. Converting the rows' numbers shows how to undo that.
        order, _ = self._convert(np.arange(len(tensor.data))[:, None], tensor.name, {})
        rows = _read(tensor.data, tensor.tensor_type)[torch.tensor(order[:, 0])]
        if (len(rows), rows.width) != module.weight.shape:
            raise ValueError(f"{tensor.name} has another shape than the model's layer")
        if is_lookup(module):
            return QuantizedEmbedding(module, QuantizedMatrix(rows))
        return QuantizedLinear.of([rows], module.bias)


def _experts(module: Any, tensors: list[gguf.ReaderTensor]) -> SplitExperts:
    by_role = {tensor.name.split(".")[-2]: tensor for tensor in tensors}

    def layers_for(projection: str) -> list[torch.nn.Module]:
        parts = [by_role[f"ffn_{role}_exps"] for role in projection.removesuffix("_proj").split("_")]
        experts = range(len(parts[0].data))
        return [QuantizedLinear.of([_read(part.data[each], part.tensor_type) for part in parts]) for each in experts]

    return SplitExperts(module, layers_for)


def _read(data: Any, kind: gguf.GGMLQuantizationType) -> QuantizedRows:
    """Formats that the matmul lacks, such as those below 4 bits, are converted to 8 bits."""
    pieces = np.array_split(data, range(_ROWS_AT_ONCE, len(data), _ROWS_AT_ONCE))
    if kind.name in FORMATS:
        return QuantizedRows.join([read_blocks(torch.tensor(piece), kind.name) for piece in pieces])
    return QuantizedRows.join([round_weights(torch.tensor(gguf.dequantize(piece, kind)), 8) for piece in pieces])
