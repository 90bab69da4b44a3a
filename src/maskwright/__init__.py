"""Structured output for open language models."""

import importlib.util
from typing import TYPE_CHECKING, Any

from maskwright.guided import Choice, ConstraintError, Grammar, JsonSchema, Regex, Vocabulary, load_backend
from maskwright.guided.masks import fill_bitmask
from maskwright.guided.quotes import QuoteFrom
from maskwright.version import __version__

if TYPE_CHECKING:
    from maskwright.diagnosis import diagnose
    from maskwright.engine.logits_processor import LogitsProcessor
    from maskwright.llm import LLM, AsyncLLM, Piece, Result

__all__ = [
    "LLM",
    "AsyncLLM",
    "Choice",
    "ConstraintError",
    "Grammar",
    "JsonSchema",
    "LogitsProcessor",
    "Piece",
    "QuoteFrom",
    "Regex",
    "Result",
    "Vocabulary",
    "__version__",
    "diagnose",
    "fill_bitmask",
    "load_backend",
]

_SLOW_TO_IMPORT = {
    **dict.fromkeys(["LLM", "AsyncLLM", "Piece", "Result"], "maskwright.llm"),
    "LogitsProcessor": "maskwright.engine.logits_processor",
    "diagnose": "maskwright.diagnosis",
}


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if importlib.util.find_spec("maskwright.engine") is None:
        raise ImportError(
            f"maskwright.{name} needs the full package, maskwright, and only maskwright-guide is installed. "
            "Uninstall that, and run `pip install .` in a clone."
        )
    return getattr(importlib.import_module(_SLOW_TO_IMPORT[name]), name)
