"""Messages and logging on standard error."""

import logging

from rich.console import Console
from rich.text import Text

from maskwright.reporting import printable


def complain(level: str, message: str) -> None:
    """Writes one line. `message` may quote the user, so markup and control characters are not interpreted."""
    style = {"error": "bold red", "warning": "yellow"}.get(level, "green")
    line = Text.assemble((f"{level}: ", style), printable(" ".join(message.split())))
    Console(stderr=True).print(line, soft_wrap=True)


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("maskwright").setLevel(logging.INFO)
