"""Renders messages or raw text to prompt tokens, and finds a model's stop tokens."""

from maskwright.templates.errors import PromptError
from maskwright.templates.renderer import PromptRenderer
from maskwright.templates.stops import find_stop_ids

__all__ = ["PromptError", "PromptRenderer", "find_stop_ids"]
