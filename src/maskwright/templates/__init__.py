"""From messages or raw text to prompt tokens, and the tokens that end a reply."""

from maskwright.templates.errors import PromptError
from maskwright.templates.renderer import PromptRenderer
from maskwright.templates.stops import find_stop_ids

__all__ = ["PromptError", "PromptRenderer", "find_stop_ids"]
