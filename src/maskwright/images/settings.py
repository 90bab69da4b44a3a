"""The operator's limits on images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskwright.engine.checks import check_integer
from maskwright.engine.errors import InvalidParameter


@dataclass(frozen=True)
class ImageSettings:
    """Named as vLLM's flags, where it has one. A bad value raises `InvalidParameter`."""

    limit_mm_per_prompt: Mapping[str, int] = field(default_factory=dict)
    """Only the key `image` has an effect."""
    max_image_pixels: int = 52_000_000
    """The default admits the photos of a 50-megapixel phone."""
    allowed_media_domains: Sequence[str] = ()
    """The hosts that images may be fetched from. Without any, only `data:` URLs are read."""
    mm_processor_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """Options of the model's image processor, such as `do_image_splitting` or `max_pixels`."""

    def __post_init__(self) -> None:
        for name in ("limit_mm_per_prompt", "mm_processor_kwargs"):
            if not isinstance(getattr(self, name), Mapping):
                raise InvalidParameter(name, f"{name} must be an object, not {getattr(self, name)!r}")
        check_integer("limit_mm_per_prompt", self.max_images, 0)
        check_integer("max_image_pixels", self.max_image_pixels, 1)
        if isinstance(self.allowed_media_domains, str):
            object.__setattr__(self, "allowed_media_domains", [self.allowed_media_domains])

    @property
    def max_images(self) -> int:
        return self.limit_mm_per_prompt.get("image", 8)
