"""Shows people text that may come from a client, a model or another library."""

import logging
import traceback


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that they cannot steer a terminal or reorder a page."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def first_line(error: Exception) -> str:
    """The hub, safetensors, tokenizers and torch each have errors of their own, and some run to pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def log_failure(logger: logging.Logger, what: str, error: BaseException) -> None:
    """Gives the error's type and frames. Its message is left out, since it may quote a prompt or a reply."""
    logger.error("%s with %s:\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
