"""Runs a multimodal model's vision tower, and caches its output."""

import inspect
from collections import OrderedDict
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.request import PromptImage

_CACHED_ROWS = 16_384
"""The cache's size in image tokens. The newest image stays even if it is larger."""


def tower_of(model: Any) -> Any:
    """Returns the module that has `get_image_features`, or None."""
    return next((each for each in (model.base_model, model) if hasattr(each, "get_image_features")), None)


class ImageEncoder:
    """An image may span several passes, and is needed again by other samples and after a preemption."""

    def __init__(self, model: Any, adapters: Adapters) -> None:
        self._model, self._adapters = model, adapters
        self._encode = tower_of(model).get_image_features
        self._parameters = inspect.signature(self._encode).parameters.keys()
        self._decoder_parameters = inspect.signature(model.forward).parameters.keys() - self._parameters
        self._is_list = False
        self._cache: OrderedDict[bytes, torch.Tensor] = OrderedDict()

    def features(self, image: PromptImage, adapter: int) -> torch.Tensor:
        """Returns `[tokens, levels, hidden]`. Level 0 is the embedding; DeepStack adds the others in early layers."""
        if image.digest not in self._cache:
            self._cache[image.digest] = self._run(image, adapter)
            while len(self._cache) > 1 and sum(map(len, self._cache.values())) > _CACHED_ROWS:
                self._cache.popitem(last=False)
        self._cache.move_to_end(image.digest)
        return self._cache[image.digest]

    def as_output(self, features: torch.Tensor) -> BaseModelOutputWithPooling:
        """Wraps rows of `features` as the output of `get_image_features` for one image."""
        embeddings, *deepstack = ([level] if self._is_list else level[None] for level in features.unbind(1))
        output = BaseModelOutputWithPooling(pooler_output=embeddings)  # type: ignore[arg-type]
        output["deepstack_features"] = deepstack
        return output

    def _run(self, image: PromptImage, adapter: int) -> torch.Tensor:
        device, dtype = self._model.device, self._model.dtype
        if others := image.inputs.keys() & self._decoder_parameters:
            raise ValueError(f"its language model takes {min(others)} with an image, which is not supported")
        inputs = {
            name: value.to(device, dtype if value.is_floating_point() else None)
            for name, value in image.inputs.items()
            if name in self._parameters
        }
        with self._adapters.applied(torch.tensor([adapter], device=device) if adapter else None):
            output = self._encode(**inputs, return_dict=True)
        self._is_list = not isinstance(output.pooler_output, torch.Tensor)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return torch.stack([torch.cat([part.reshape(-1, part.shape[-1]) for part in level]) for level in levels], 1)
