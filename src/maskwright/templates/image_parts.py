"""Takes the images out of a chat's messages, and leaves a mark in the text where each was.

Hints, tool fallbacks and role merging then work on plain strings. The marks become parts again just for the template.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

IMAGE_MARK = f"\0{secrets.token_hex(8)}\0"
"""Random, so that no client's text holds it."""
_MARK_AND_SEPARATORS = re.compile(f"\n?({IMAGE_MARK})\n?")
_IMAGE_TYPES = ("image_url", "input_image", "image", "image_pil")
_SOURCE_KEYS = ("image_url", "image_pil", "image", "url")


class ImagePart(NamedTuple):
    source: object
    """A URL, or from Python also a Pillow image or a path object."""
    place: str


def take_images(messages: Any) -> tuple[Any, list[ImagePart]]:
    """Leaves malformed messages as they are, for `normalize` to report."""
    if not isinstance(messages, list | tuple):
        return messages, []
    marked, images = list(messages), []
    for index, message in enumerate(messages):
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple):
            content = list(message["content"])
            for at, part in enumerate(content):
                if isinstance(part, Mapping) and part.get("type") in _IMAGE_TYPES:
                    part = ImagePart(_source(part), f"messages[{index}].content[{at}]")
                if isinstance(part, ImagePart):  # the Responses API gives these, with places of its own
                    images.append(part)
                    content[at] = IMAGE_MARK
            marked[index] = {**message, "content": content}
    return marked, images


def as_parts(text: str) -> Sequence[Mapping[str, str]]:
    """Returns a message's content in the form that multimodal chat templates take."""
    pieces = list(filter(None, _MARK_AND_SEPARATORS.split(text))) or [""]
    return [{"type": "image"} if piece == IMAGE_MARK else {"type": "text", "text": piece} for piece in pieces]


def _source(part: Mapping[str, Any]) -> object:
    source = next((part[key] for key in _SOURCE_KEYS if part.get(key) is not None), None)
    return source.get("url") if isinstance(source, Mapping) else source
