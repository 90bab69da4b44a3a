"""Loads the model in a child process, and its tokenizer and templates in this one."""

import logging
import os
import pickle
from contextlib import ExitStack
from typing import Any

from maskwright.engine import EngineConfig, EngineStopped
from maskwright.fsm_cache import DiskCache
from maskwright.guided import backend_name
from maskwright.guided.backends.settings import CompileSettings
from maskwright.images.settings import ImageSettings
from maskwright.metrics import Metrics
from maskwright.runtime.engine_process.client import ProcessClient
from maskwright.runtime.engine_process.guides import RemoteGuides
from maskwright.runtime.guides import GUIDE_CACHE_BYTES, Guides
from maskwright.runtime.input_processor import InputProcessor

_METRICS_TIMEOUT_S = 5


def load_apart(
    config: EngineConfig,
    images: ImageSettings,
    *,
    backend: str = "native",
    guide_cache_bytes: int = GUIDE_CACHE_BYTES,
    cache_dir: str | os.PathLike[str] | None = None,
    compile_timeout: float = CompileSettings.timeout_s,
    **template_settings: Any,
) -> tuple[InputProcessor, RemoteGuides, ProcessClient, Metrics, str]:
    """Returns the parts of a `Runtime`."""
    compiling = CompileSettings(compile_timeout, disk=None if cache_dir is None else DiskCache(cache_dir))
    backend, engine = backend_name(backend), ProcessClient()
    with ExitStack() as on_failure:
        on_failure.callback(engine.close)
        loading = engine.call("load", config, logging.getLogger("maskwright").getEffectiveLevel())
        from maskwright.engine.loader import load_tokenizer  # while the child imports the same
        from maskwright.images.loader import load_image_processor

        width, pickled = loading.result()
        tokenizer = load_tokenizer(config)
        model_config, generation = pickle.loads(pickled)
        processor = load_image_processor(config, model_config, tokenizer, images)
        configs = (model_config, model_config.get_text_config())
        inputs = InputProcessor(tokenizer, width, configs, generation, image_processor=processor, **template_settings)
        engine.info = engine.call("start", inputs.vocabulary, tokenizer, backend, guide_cache_bytes, compiling).result()
        on_failure.pop_all()

    def engine_metrics() -> Any:
        try:
            return engine.call("metrics").result(_METRICS_TIMEOUT_S)
        except EngineStopped:
            return []

    guides = RemoteGuides(engine, Guides(inputs.vocabulary, guide_cache_bytes, compiling, Metrics()))
    return inputs, guides, engine, Metrics(engine_metrics), backend
