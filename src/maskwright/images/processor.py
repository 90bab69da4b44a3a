"""Runs the model's own processor on each image of a request."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image

from maskwright.engine.errors import InvalidParameter
from maskwright.images.decoding import open_image, to_rgb
from maskwright.images.settings import ImageSettings
from maskwright.reporting import first_line
from maskwright.templates.errors import PromptError
from maskwright.templates.image_parts import ImagePart
from maskwright.templates.image_tokens import ProcessedImage

_TEXT_OUTPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_CONCURRENT_IMAGES = 2
"""A small file can hold hundreds of megabytes of pixels, so the size of a request's body is no bound."""


class ImageProcessor:
    """`processor` is a transformers processor, and `placeholder` the token that the model replaces by features."""

    def __init__(self, processor: Any, placeholder: int, settings: ImageSettings) -> None:
        self._processor, self._placeholder, self._settings = processor, placeholder, settings
        self._turns = threading.Semaphore(_CONCURRENT_IMAGES)
        if settings.mm_processor_kwargs:
            self._check_options()

    def process(self, parts: Sequence[ImagePart]) -> list[ProcessedImage]:
        """Raises `PromptError`. All images are checked against the limits before any is decoded."""
        if len(parts) > (limit := self._settings.max_images):
            message = f"the request has {len(parts)} images, and the limit is {limit} (--limit-mm-per-prompt)"
            raise PromptError(message, "messages")
        opened, processed = [], []
        for part in parts:
            with _blaming(part):
                opened.append(open_image(part.source, self._settings))
        for part in parts:
            with _blaming(part), self._turns:
                processed.append(self._process(to_rgb(opened.pop(0))))
        return processed

    def _process(self, image: Image.Image) -> ProcessedImage:
        processor, options = self._processor, dict(self._settings.mm_processor_kwargs)
        outputs = processor(
            images=[[image]], text=[processor.image_token], add_special_tokens=False, return_tensors="pt", **options
        )
        tokens = outputs["input_ids"][0].tolist()
        inputs = {name: value for name, value in outputs.items() if name not in _TEXT_OUTPUTS}
        digest = hashlib.blake2b(repr((image.size, options)).encode())
        digest.update(image.tobytes())
        expansion = processor.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        count = tokens.count(self._placeholder)
        return ProcessedImage(processor.image_token, expansion, self._placeholder, count, inputs, digest.digest())

    def _check_options(self) -> None:
        """transformers ignores an unknown option, with only a log line."""
        known = self._processor.image_processor.valid_kwargs.__annotations__
        try:
            if unknown := self._settings.mm_processor_kwargs.keys() - known.keys():
                raise ValueError(f"it has no option {min(unknown)}, only {', '.join(sorted(known))}")
            self._process(Image.new("RGB", (64, 64)))
        except Exception as error:
            problem = f"mm_processor_kwargs does not suit the model's image processor: {first_line(error)}"
            raise InvalidParameter("mm_processor_kwargs", problem) from None


@contextmanager
def _blaming(part: ImagePart) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # also the processor's, as for an extreme aspect ratio
        raise PromptError(f"{part.place} cannot be read as an image: {first_line(error)}", part.place) from None
