"""Faults that the user can mend, told in one line."""

import logging

from rich.console import Console
from rich.text import Text

BAD_USAGE = 2


class CommandError(Exception):
    """Ends the command with a message and an exit status, and no traceback."""

    def __init__(self, message: str, status: int = BAD_USAGE) -> None:
        super().__init__(message)
        self.status = status


def complain(level: str, message: str) -> None:
    """Writes one line to standard error. `message` may quote the user, so it is never read as markup or controls."""
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in " ".join(message.split()))
    style = {"error": "bold red", "warning": "yellow"}.get(level, "green")
    Console(stderr=True).print(Text.assemble((f"{level}: ", style), line), soft_wrap=True)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("maskwright").setLevel(logging.INFO)
