"""Expands each image's token in a rendered prompt."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class ProcessedImage(NamedTuple):
    token: str
    """What the chat template writes for an image."""
    expansion: str
    """The text that replaces it: the placeholders, and any markers between tiles."""
    placeholder: int
    count: int  # type: ignore[assignment]
    """How many placeholders `expansion` has."""
    inputs: Mapping[str, Any]
    digest: bytes


def expand(prompt: str, images: Sequence[ProcessedImage]) -> str:
    """Raises `ValueError` unless the prompt has one image token for each image."""
    token = images[0].token
    first, *rest = prompt.split(token)
    if len(rest) > len(images):
        raise ValueError(f"the text holds {token}, which the model reserves for images")
    if len(rest) < len(images):
        raise ValueError("the chat template leaves out an image: send images in user messages")
    return first + "".join(image.expansion + text for image, text in zip(images, rest, strict=True))
