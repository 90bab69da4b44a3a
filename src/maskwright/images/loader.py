"""Loads the processor of a multimodal checkpoint."""

import inspect
import logging
from typing import Any

from transformers import PROCESSOR_MAPPING, AutoImageProcessor, AutoProcessor

from maskwright.engine.config import EngineConfig
from maskwright.engine.models.checkpoint import source
from maskwright.images.processor import ImageProcessor
from maskwright.images.settings import ImageSettings
from maskwright.reporting import first_line

logger = logging.getLogger(__name__)


def load_image_processor(
    config: EngineConfig, model_config: Any, tokenizer: Any, settings: ImageSettings
) -> ImageProcessor | str:
    """Returns the reason instead if there is none. The model then still serves text."""
    if (placeholder := getattr(model_config, "image_token_id", None)) is None:
        return "it has no vision tower"
    try:
        try:
            processor = AutoProcessor.from_pretrained(**source(config))
        except (ImportError, ValueError):  # transformers reports a missing torchvision as either
            processor = _image_half(config, PROCESSOR_MAPPING[type(model_config)], tokenizer)
        if not getattr(processor, "image_token", None):
            raise ValueError("it has no token for images")
    except Exception as error:
        logger.warning("%s takes no images, since its processor did not load: %s", config.model, first_line(error))
        return "its processor did not load, for the reason in the start-up log"
    return ImageProcessor(processor, placeholder, settings)


def _image_half(config: EngineConfig, kind: Any, tokenizer: Any) -> Any:
    """Builds a processor without its video and audio parts, which need torchvision or torchaudio."""
    saved, _ = kind.get_processor_dict(config.model, revision=config.revision)
    options = {name: saved[name] for name in inspect.signature(kind).parameters if name in saved}
    image_processor = AutoImageProcessor.from_pretrained(**source(config))
    parts = dict.fromkeys(kind.get_attributes()) | {"tokenizer": tokenizer, "image_processor": image_processor}
    lenient = type(kind.__name__, (kind,), {"check_argument_for_proper_class": lambda *_: None})
    return lenient(**options | parts)
