"""The command's flags, its progress bar and its summary."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from typer import Option

from maskwright.cli.errors import CommandError
from maskwright.cli.flags import with_model_flags
from maskwright.cli.server_flags import ServerFlags
from maskwright.cli.terminal import complain, start_logging

if TYPE_CHECKING:
    from maskwright.cli.batch.requests import Line, Requests
    from maskwright.cli.batch.results import Answer, Results


@with_model_flags
def run_batch(
    flags: ServerFlags,
    input_file: Annotated[Path, Option("-i", "--input-file", metavar="IN", help="Requests, one JSON object a line.")],
    output_file: Annotated[Path, Option("-o", "--output-file", metavar="OUT", help="Results, in the same order.")],
) -> None:
    """Answer an OpenAI batch file. A bad line fails alone, and the same command resumes a run that was stopped."""
    from maskwright.cli.batch.requests import Requests
    from maskwright.cli.batch.results import open_results

    start_logging()
    flags = flags.resolved()
    settings = flags.fingerprint()
    with closing(Requests(input_file)) as requests:
        if not requests:
            raise CommandError(f"{input_file} holds no requests")
        with open_results(output_file, input_file, settings) as results:
            results.resume(requests)
            if results.count:
                complain("note", f"{results.count} of {len(requests)} requests are already answered")
            if results.count < len(requests):
                _answer_the_rest(flags, requests, results)
    summary = f"{results.count - results.failures} succeeded and {results.failures} failed; see {output_file}"
    complain("warning" if results.failures else "done", summary)


def _answer_the_rest(flags: ServerFlags, requests: "Requests", results: "Results") -> None:
    from maskwright.cli.batch.answering import answer_in_order

    logging.getLogger("maskwright").setLevel(logging.WARNING)  # a line for each compile would bury the bar
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    with closing(flags.load()) as runtime, progress:
        bar = progress.add_task("Answering", total=len(requests), completed=results.count)

        def emit(line: "Line", answer: "Answer") -> None:
            results.add(line, answer)
            progress.update(bar, advance=1, description=f"Answering ({results.failures} failed)")

        width = 2 * runtime.info.config.max_num_seqs  # keeps the batch full while guides compile
        asyncio.run(answer_in_order(flags.app(runtime), requests.after(results.count), width, emit, flags.seed))
