"""Finds each image's placeholders among a prompt's tokens."""

from collections.abc import Sequence
from itertools import accumulate

from maskwright.engine.request import PromptImage
from maskwright.templates.image_tokens import ProcessedImage


def locate(prompt: Sequence[int], images: Sequence[ProcessedImage]) -> list[PromptImage]:
    """Raises `ValueError` if the text has placeholders of its own."""
    places = [index for index, token in enumerate(prompt) if token == images[0].placeholder]
    ends = list(accumulate(image.count for image in images))
    if len(places) != ends[-1]:
        raise ValueError("the text holds a token that the model reserves for images")
    return [
        PromptImage(places[end - image.count], places[end - 1] + 1, image.inputs, image.digest)
        for image, end in zip(images, ends, strict=True)
    ]
