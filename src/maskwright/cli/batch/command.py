"""The command's flags, its progress bar and its summary."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from maskwright.cli.errors import CommandError
from maskwright.cli.flags import with_model_flags
from maskwright.cli.jobs.answers import Answer
from maskwright.cli.jobs.ordering import run_in_order
from maskwright.cli.server_flags import ServerFlags
from maskwright.cli.terminal import complain, start_logging
from maskwright.progress import progress_bar

if TYPE_CHECKING:
    from maskwright.cli.batch.requests import Line, Requests
    from maskwright.cli.batch.results import Results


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
    complain(results.tally.level, f"{results.tally}; see {output_file}")


def _answer_the_rest(flags: ServerFlags, requests: "Requests", results: "Results") -> None:
    from maskwright.cli.jobs.local import local_server
    from maskwright.server.errors import ApiError

    with local_server(flags) as server, progress_bar() as progress:
        bar = progress.add_task("Answering", total=len(requests), completed=results.count)

        async def answer(line: "Line") -> Answer:
            try:
                route, body = line.request()
            except ApiError as error:
                return Answer(error.status, error.body())
            return await server.send(route, body, None if flags.seed is None else line.seed(flags.seed))

        def emit(line: "Line", answer: Answer) -> None:
            results.add(line, answer)
            progress.update(bar, advance=1, description=f"Answering ({results.tally['failed']} failed)")

        asyncio.run(run_in_order(requests.after(results.count), answer, server.width, emit))
