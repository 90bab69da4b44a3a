"""From the arguments of `LLM` and `AsyncLLM` to a `Runtime`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from maskwright.engine import EngineConfig
from maskwright.guided.backends.settings import CompileSettings
from maskwright.images.settings import ImageSettings
from maskwright.runtime import Runtime

StrPath = str | os.PathLike[str]


def runtime_loader(
    model: StrPath,
    chat_template: str | None = None,
    guided_decoding_backend: str = "native",
    cache_dir: StrPath | None = None,
    compile_timeout: float = CompileSettings.timeout_s,
    lora_modules: Mapping[str, StrPath] | None = None,
    **settings: Any,
) -> Callable[[], Runtime]:
    """Checks the settings at once, and returns the slow part."""
    adapters = {name: os.fspath(path) for name, path in (lora_modules or {}).items()}
    images = {each.name: settings.pop(each.name) for each in fields(ImageSettings) if each.name in settings}
    return partial(
        Runtime.load,
        EngineConfig(model=os.fspath(model), lora_modules=adapters, **settings),
        images=ImageSettings(**images),
        chat_template=chat_template,
        backend=guided_decoding_backend,
        cache_dir=cache_dir,
        compile_timeout=compile_timeout,
    )
