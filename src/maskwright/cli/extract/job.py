"""One run: list the items, get the records that the journal lacks, and write the outputs."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.extractor import Extractor
from maskwright.cli.extract.flags import ExtractFlags
from maskwright.cli.extract.inputs import Item, list_items
from maskwright.cli.extract.journal import Journal, open_journal
from maskwright.cli.extract.model import ServedModel
from maskwright.cli.extract.recipe import Recipe
from maskwright.cli.extract.records import Record
from maskwright.cli.extract.remote import RemoteServer
from maskwright.cli.extract.report import write_report
from maskwright.cli.extract.rows import Layout, Table, warnings_of
from maskwright.cli.extract.spool import Spool
from maskwright.cli.extract.writers import writer_for
from maskwright.cli.jobs.answers import Status, Tally
from maskwright.cli.jobs.local import local_server
from maskwright.cli.jobs.ordering import run_in_order
from maskwright.cli.terminal import complain
from maskwright.endpoint import Endpoint
from maskwright.progress import progress_bar

_FAILURES_SHOWN = 3


@dataclass(frozen=True)
class Outputs:
    table: Path
    report: Path | None
    layout: Layout

    @property
    def files(self) -> list[Path]:
        return [self.table, self.report] if self.report else [self.table]

    @property
    def journal(self) -> Path:
        return self.table.with_name(f"{self.table.name}.progress")


def run_job(
    flags: ExtractFlags, inputs: Sequence[Path], column: str | None, schema_file: Path, recipe: Recipe, outputs: Outputs
) -> None:
    _check_paths(outputs, [*inputs, schema_file])
    try:
        with ExitStack() as stack:
            items = stack.enter_context(closing(Spool(list_items(inputs, column, [schema_file, *outputs.files]))))
            if not items:
                raise CommandError(f"there is nothing to read in {', '.join(map(str, inputs))}")
            journal = _fill_journal(stack, flags, recipe, items, outputs)
            tally = _write(journal, items, outputs)
    except OSError as error:
        raise CommandError(f"{error.filename or outputs.table}: {error.strerror or error}", status=1) from None
    summary = f"{tally}; see {' and '.join(map(str, outputs.files))}"
    if tally["failed"] == len(items):
        raise CommandError(summary, status=1)
    complain(tally.level, summary)


def _check_paths(outputs: Outputs, inputs: Sequence[Path]) -> None:
    writer_for(outputs.table)
    taken = {path.resolve() for path in (*inputs, outputs.journal)}
    for path in outputs.files:
        if path.resolve() in taken:
            raise CommandError(f"cannot write {path}: it is also an input, or another output")
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise CommandError(f"cannot write {path}: it must name a file in a folder that exists")
        taken.add(path.resolve())


def _fill_journal(
    stack: ExitStack, flags: ExtractFlags, recipe: Recipe, items: Spool[Item], outputs: Outputs
) -> Journal:
    """Our own model is loaded only if there is work for it."""
    loop = stack.enter_context(asyncio.Runner())
    model, wants_logprobs = None, False
    if flags.url is None:
        settings = flags.for_engine().fingerprint()
    else:
        model = loop.run(ServedModel.discover(_remote_server(flags, flags.url), flags.model, recipe.context))
        wants_logprobs = not model.gives_fields and (outputs.layout.has_probabilities or outputs.report is not None)
        settings = ascii([model.name, wants_logprobs])
    journal = stack.enter_context(open_journal(outputs.journal, settings + recipe.identity))
    for path in outputs.files:
        journal.check_output(path)
    if done := sum(map(journal.is_done, items)):
        complain("note", f"{done} of {len(items)} are already in {outputs.journal}")
    if done < len(items):
        if model is None:
            model = loop.run(ServedModel.discover(stack.enter_context(local_server(flags.for_engine())), None, None))
        loop.run(_extract_all(Extractor(model, recipe, wants_logprobs), model.server.width, items, journal))
    return journal


def _remote_server(flags: ExtractFlags, url: str) -> RemoteServer:
    try:
        return RemoteServer(Endpoint(url, flags.api_key), flags.concurrency, flags.timeout, flags.max_retries)
    except ValueError as error:
        raise CommandError(str(error)) from None


async def _extract_all(extractor: Extractor, width: int, items: Spool[Item], journal: Journal) -> None:
    await extractor.measure()
    with progress_bar() as progress:
        bar, tally = progress.add_task("Extracting", total=len(items)), Tally()

        async def extract(item: Item) -> Status:
            if not journal.is_done(item):
                journal[item] = await extractor.record(item)
            return journal[item].status

        def count(_: Item, status: Status) -> None:
            tally[status] += 1
            progress.update(bar, advance=1, description=f"Extracting ({tally['failed']} failed)")

        await run_in_order(iter(items), extract, width, count)


def _write(journal: Journal, items: Spool[Item], outputs: Outputs) -> Tally:
    def records() -> Iterator[tuple[Item, Record]]:
        return ((item, journal[item]) for item in items)

    tally = Tally(record.status for _, record in records())
    with closing(Table(outputs.layout, records())) as table:
        _replace(outputs.table, journal, partial(writer_for(outputs.table), table))
    if outputs.report is not None:
        _replace(outputs.report, journal, partial(write_report, records, tally))
    failures = ((item, record) for item, record in records() if record.status == "failed")
    for item, record in islice(failures, min(tally["failed"], _FAILURES_SHOWN)):
        complain("warning", f"{item.source} failed: {warnings_of(record)}")
    return tally


def _replace(path: Path, journal: Journal, write: Callable[[Path], None]) -> None:
    """A kill leaves either the old file or the whole new one."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.part")
    try:
        write(draft)
        journal.add_output(draft)
        journal.check_output(path)  # it may have been edited during the run
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
