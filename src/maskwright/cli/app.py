"""The command line's entry point: registers the commands and reports their errors."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from maskwright.cli.batch import run_batch
from maskwright.cli.check import check
from maskwright.cli.doctor import doctor
from maskwright.cli.errors import CommandError
from maskwright.cli.extract import extract
from maskwright.cli.generate import generate
from maskwright.cli.serve import serve
from maskwright.cli.spelling import respell, with_dashes
from maskwright.cli.terminal import complain
from maskwright.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"token_normalize_func": with_dashes},
)
app.command()(serve)
app.command()(extract)
app.command()(generate)
app.command()(doctor)
app.command()(check)
app.command()(run_batch)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"maskwright {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run open language models whose replies fit the constraint that was asked for.

    Flags with no command before them are for serve.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, by default from the process's arguments, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # reports quote the user's text, which the locale may not encode
        sys.stdout.reconfigure(errors="backslashreplace")
    group = typer.main.get_group(app)
    try:
        group(respell(sys.argv[1:] if arguments is None else arguments, group.commands), prog_name="maskwright")
    except CommandError as error:
        complain("error", str(error))
        sys.exit(error.status)
