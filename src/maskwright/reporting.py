"""Safely displays and logs text that may come from a client, a model or another library."""

import logging
import traceback


def printable(text: str) -> str:
    """Escapes non-printable characters, so that `text` cannot inject terminal codes or bidirectional overrides."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry but UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def first_line(error: Exception) -> str:
    """Returns the message's first line, since hub, safetensors, tokenizers and torch errors can be pages long."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def log_failure(logger: logging.Logger, what: str, error: BaseException) -> None:
    """Logs the error's type and traceback. Its message is omitted, since it may quote a prompt or a reply."""
    logger.error("%s with %s:\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
