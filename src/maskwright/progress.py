"""The progress bar of the library and the commands."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def progress_bar(is_shown: bool = True) -> Progress:
    """It draws on standard error, and leaves standard output to the program."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=not is_shown)
