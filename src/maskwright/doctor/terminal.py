"""Renders a diagnosis for the terminal. Model and server text is never interpreted as markup or control codes."""

from rich import box
from rich.console import Group
from rich.table import Table as Grid
from rich.text import Text

from maskwright.doctor.report import DOUBTFUL, Diagnosis, Evidence, Table, quote
from maskwright.reporting import printable

_STYLES = {True: "green", False: "red", None: "dim"}


def render(diagnosis: Diagnosis) -> Group:
    colour = {"healthy": "green", "inconclusive": "yellow"}.get(diagnosis.verdict, "red")
    verdict: str = diagnosis.verdict
    if verdict == "healthy" and any(each.outcome == DOUBTFUL for each in diagnosis.evidence):
        verdict, colour = "healthy server, doubtful record", "yellow"
    head = Grid.grid(padding=(0, 2))
    head.add_column(style="bold", no_wrap=True)
    head.add_column(overflow="fold")
    head.add_row("Verdict", Text(verdict, f"bold {colour}"))
    head.add_row("Summary", _text(diagnosis.summary))
    if diagnosis.backends:
        head.add_row("At fault", _text(", ".join(diagnosis.backends)))
    if diagnosis.fix:
        head.add_row("Fix", _text(diagnosis.fix))
    head.add_row("Reply", _text(quote(diagnosis.evidence[0].text or "")))
    remarks = Grid.grid(padding=(0, 1))
    remarks.add_column()
    remarks.add_column(overflow="fold")
    for remark in filter(None, map(_remark, diagnosis.evidence)):
        remarks.add_row("-", _text(remark))
    return Group(head, _table(Table.of(diagnosis)), remarks)


def _table(table: Table) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    grid.add_column("experiment", overflow="fold")
    for backend in table.columns:
        grid.add_column(_text(backend or "unguided"), overflow="fold")
    for experiment, row in table.rows.items():
        cells = (row.get(backend) for backend in table.columns)
        grid.add_row(experiment, *(_text(cell.outcome or "", _STYLES[cell.ok]) if cell else "" for cell in cells))
    return grid


def _remark(evidence: Evidence) -> str | None:
    """Returns the line to print below the table for a remark or an error, else None."""
    if evidence.experiment is None:
        return evidence.finding
    if evidence.outcome in ("error", "refused"):
        return f"{evidence.experiment}{f' ({evidence.backend})' if evidence.backend else ''}: {evidence.finding}"
    return None


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
