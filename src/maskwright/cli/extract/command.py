"""The command's arguments. Its work is in `job`, which is slow to import."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from maskwright.cli.documents import Document
from maskwright.cli.extract.flags import ExtractFlags
from maskwright.cli.extract.recipe import DEFAULT_PROMPT, Recipe
from maskwright.cli.flags import read_json_flag, read_size, with_model_flags
from maskwright.cli.terminal import start_logging


@with_model_flags
def extract(
    flags: ExtractFlags,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Files and folders; with --column, tables.")],
    json_schema: Annotated[Path, Option(metavar="FILE", help="The record's JSON Schema, as JSON or YAML.")],
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="A .csv, .tsv, .xlsx, .jsonl or .parquet.")],
    column: Annotated[str | None, Option(metavar="NAME", help="The column that holds each row's text.")] = None,
    explode: Annotated[str | None, Option(metavar="KEY", help="Write a row for each item of this list.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add each value's probability.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write a page for review.")] = None,
    prompt: Annotated[str, Option(metavar="TEXT", help="The instruction before each text.")] = DEFAULT_PROMPT,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="For one reply. By default a quarter of the context, up to 4096.")
    ] = None,
    extra_body: Annotated[str, Option(metavar="JSON", help="More fields for each chat request.")] = "{}",
) -> None:
    """Turn documents, or a column of texts, into one table. A bad file fails alone, and a stopped run resumes."""
    from maskwright.cli.extract.job import Outputs, run_job
    from maskwright.cli.extract.rows import Layout

    start_logging()
    if flags.url is not None:
        flags.refuse_engine_settings(but=("model", "max_model_len"))
    schema = Document.read(json_schema).schema(flags.options())
    context = read_size("--max-model-len", flags.max_model_len)
    recipe = Recipe(schema, prompt, max_tokens, context, read_json_flag("--extra-body", dict[str, Any], extra_body))
    outputs = Outputs(
        output.expanduser(), report and report.expanduser(), Layout(schema.schema, explode, probabilities)
    )
    run_job(flags, [path.expanduser() for path in inputs], column, json_schema.expanduser(), recipe, outputs)
