"""`maskwright check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Exit, Option

from maskwright.cli import flags
from maskwright.cli.documents import Document
from maskwright.cli.errors import CommandError
from maskwright.cli.terminal import complain
from maskwright.guided import Choice, Constraint, ConstraintError, Regex, Vocabulary, backend_name
from maskwright.guided.backends.settings import CompileSettings
from maskwright.reporting import first_line, printable
from maskwright.runtime import GuidedOptions

if TYPE_CHECKING:
    from maskwright.guided.backends.survey import Finding, Report

_STYLES = {"enforces": "green", "narrows": "yellow", "ignores": "bold red", "refuses": "magenta"}
_SHOWN_CHARS = 200


def check(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A JSON or YAML schema, or a grammar.")] = None,
    regex: Annotated[str | None, Option(metavar="PATTERN", help="A regex, in place of FILE.")] = None,
    choice: Annotated[list[str] | None, Option(metavar="TEXT", help="One option of a choice; repeat it.")] = None,
    backend: Annotated[list[str] | None, Option(metavar="NAME", help="Only this backend; repeat it.")] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME", help="A model id or folder, for its real compile times.")
    ] = None,
    guided_options: Annotated[str, Option(metavar="JSON", help="""Such as '{"whitespace": "compact"}'.""")] = "{}",
    compile_timeout: Annotated[
        float, Option(metavar="SECONDS", help="The limit for another library's compile.")
    ] = CompileSettings.timeout_s,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what each backend enforces, narrows, ignores or refuses in a constraint. It needs no model."""
    from maskwright.guided.backends.survey import character_vocabulary, survey

    if [file, regex, choice or None].count(None) != 2:
        raise CommandError("give one constraint: a FILE, --regex or --choice")
    document = None if file is None else Document.read(file)
    constraint = _constraint(document, regex, choice, flags.read_options(guided_options))
    try:
        names, settings = [backend_name(name) for name in backend or ()], CompileSettings(compile_timeout)
    except ValueError as error:
        raise CommandError(str(error)) from None
    vocabulary = character_vocabulary(constraint) if tokenizer is None else _vocabulary(tokenizer)
    with Console(stderr=True).status("Trying the backends"):
        reports = survey(constraint, vocabulary, settings, names)
    if as_json:
        rows = [asdict(report) | {"findings": [each._asdict() for each in report.findings]} for report in reports]
        print(json.dumps({"tokenizer": tokenizer, "backends": rows}, indent=2))
    else:
        Console().print(_table(reports, tokenizer))
    if not any(report.outcome in ("enforces", "narrows") for report in reports):
        if document is not None and reports[0].outcome == "refuses":
            finding = reports[0].findings[0]
            complain("error", str(document.refusal(ConstraintError(finding.message, finding.path or ""))))
        raise Exit(1)


def _constraint(
    file: Document | None, regex: str | None, choice: list[str] | None, options: GuidedOptions
) -> Constraint:
    if file is None:
        return Choice(choice or ()) if regex is None else Regex(regex)
    return file.grammar() if file.is_grammar else file.schema(options)


def _vocabulary(name: str) -> Vocabulary:
    from transformers import AutoTokenizer

    try:
        return Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(name))
    except Exception as error:
        raise CommandError(f"cannot load the tokenizer {name}: {first_line(error)}") from None


def _table(reports: list["Report"], tokenizer: str | None) -> Table:
    caption = None if tokenizer else "Times are for single characters as tokens; --tokenizer gives a model's."
    table = Table(caption=caption, caption_justify="left", show_lines=True)
    table.add_column("Backend", no_wrap=True)
    table.add_column("Outcome", no_wrap=True)
    table.add_column("Compile", justify="right", no_wrap=True)
    table.add_column("Evidence", overflow="fold")
    for report in reports:
        lines = [line for finding in report.findings for line in _lines(finding)]
        table.add_row(
            Text(report.backend),
            Text(report.outcome, _STYLES.get(report.outcome, "dim")),
            "" if report.compile_ms is None else f"{report.compile_ms:,.1f} ms",
            Text("\n").join(lines or [Text(f"{report.texts_checked} random texts, all valid")]),
        )
    return table


def _lines(finding: "Finding") -> list[Text]:
    message = Text(printable(str(ConstraintError(finding.message, finding.path or ""))))
    if finding.text is None:
        return [message]
    shown = finding.text[:_SHOWN_CHARS] + "..." * (len(finding.text) > _SHOWN_CHARS)
    return [message, Text(printable(shown) or "(the empty text)", "cyan")]
