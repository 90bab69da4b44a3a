"""Quantizes a model at start-up, one layer at a time, so that it is never held in float32."""

from functools import partial
from typing import Any

import torch

from maskwright.engine.errors import InvalidParameter
from maskwright.engine.models.packing import Packed, is_plain, pack
from maskwright.engine.quantization.layers import QuantizedEmbedding, QuantizedLinear, is_lookup
from maskwright.engine.quantization.matrix import QuantizedMatrix
from maskwright.engine.quantization.rows import round_weights
from maskwright.guided import Vocabulary

_CALIBRATION_TEXT = """\
The night ferry to Tallinn left at 22:40 with 312 passengers and a load of copper wire. When the wind rose, the captain
asked whether anyone had seen the pilot's chart, but nobody could say where it was. Explain why she turned back.
{"order_id": "A-5817", "items": [{"name": "green tea", "count": 3, "price": 4.95}], "paid": false, "note": null}
def mean(values):
    return sum(values) / len(values) if values else 0.0  # 1/2 + 3/4 = 1.25
Die Brücke wurde 1894 gebaut. El tren sale mañana a las ocho. Поезд опоздал на час. 会议改到星期五下午。
"""
"""Prose, JSON, code and other scripts. It only has to show which input channels of a layer are large."""
_MIN_SAMPLES = 32
_DAMPING = 0.3
"""Added to each channel's mean square, as a share of the median, so that no channel counts as unused."""
_SINK_SHARE = 0.5
"""The weight of the first token beside all others. It is the attention sink, so its errors reach every token, and it
uses channels of its own. Leaving it out doubles SmolLM2-135M's KL divergence."""


class _CalibratingLinear(Packed):
    """Quantizes its weight at its first call, to suit those inputs."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, bits: int) -> None:
        super().__init__(weight.shape, torch.float32, None if bias is None else bias.float())
        # Routers and the keys and values of a few heads are sensitive, and too small to matter for speed.
        is_narrow = len(weight) <= min(256, weight.shape[1] // 4)
        self._round = partial(round_weights, weight.detach(), 8 if is_narrow else bits)
        self._layer: QuantizedLinear | None = None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.finish(inputs).forward(inputs)

    def finish(self, inputs: torch.Tensor | None = None) -> QuantizedLinear:
        if self._layer is None:
            self._layer = QuantizedLinear.of(
                [self._round(None if inputs is None else _input_scales(inputs))], self.bias
            )
            del self._round
        return self._layer


def quantize(model: Any, bits: int, vocabulary: Vocabulary) -> None:
    """Gives the decoder's plain linear layers `bits` bits, and the embeddings, the head and any vision tower 8.

    What is left of `model`, such as its norms, becomes float32.
    """
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = is_plain(head) and head.weight is embedding.weight
    if is_plain(head):
        head = QuantizedLinear.of([round_weights(head.weight.detach(), 8)], head.bias)
        model.set_output_embeddings(head)
    if is_lookup(embedding):
        matrix = head.matrices[0] if is_tied else QuantizedMatrix(round_weights(embedding.weight.detach(), 8))
        model.set_input_embeddings(QuantizedEmbedding(embedding, matrix))
    pack(model.get_decoder(), partial(_CalibratingLinear, bits=bits))
    pack(model, partial(_CalibratingLinear, bits=8))
    _to_float32(model)
    tokens = vocabulary.encode(_CALIBRATION_TEXT) or [byte % vocabulary.size for byte in _CALIBRATION_TEXT.encode()]
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    try:
        model.eval()(input_ids=torch.tensor([tokens[:context][:256]]), use_cache=False)
    except Exception as failure:  # as when the architecture reads a layer's weight without calling the layer
        raise InvalidParameter(
            "quantization", f"quantization does not work with this architecture: {failure}"
        ) from None
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if isinstance(layer, _CalibratingLinear):
            model.set_submodule(name, layer.finish())


def _input_scales(inputs: torch.Tensor) -> torch.Tensor | None:
    """After a rotation, rounding errors are least if each channel is scaled by the root of its RMS, as in QuIP."""
    squares = inputs.flatten(0, -2).float().square()
    if len(squares) < _MIN_SAMPLES:
        return None
    sink, others = squares[0], squares[1:].mean(0)
    energy = others + _SINK_SHARE * sink * (others.mean() / sink.mean())
    scales = (energy / energy.median() + _DAMPING) ** 0.25
    return scales if scales.isfinite().all() else None


def _to_float32(model: Any) -> None:
    """Copies even what is float32 already, so that nothing keeps the checkpoint mapped."""
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
    for config in (model.config, model.config.get_text_config()):
        config.dtype = torch.float32
