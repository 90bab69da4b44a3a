"""`maskwright doctor`."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.text import Text
from typer import Argument, Exit, Option

from maskwright.cli.documents import Document
from maskwright.cli.errors import CommandError
from maskwright.cli.flags import MODEL_HELP, ModelFlags, flag, with_model_flags
from maskwright.reporting import printable


@dataclass(frozen=True)
class DoctorFlags(ModelFlags):
    model: Annotated[str | None, flag("Model", f"{MODEL_HELP} With --url, the one that the server runs.")] = None


@with_model_flags
def doctor(
    flags: DoctorFlags,
    request: Annotated[Path, Argument(metavar="REQUEST.json", help="A chat or completions request body.")],
    as_json: Annotated[bool, Option("--json", help="Print the diagnosis as JSON.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write it as one self-contained page.")] = None,
    tolerance: Annotated[
        float | None,
        Option(metavar="NATS", help="The mean KL from the reference to allow, in place of a measured one."),
    ] = None,
    compare: Annotated[
        Path | None, Option(metavar="FILE", help="An earlier run's --json output, from before a restart.")
    ] = None,
    url: Annotated[
        str | None, flag("Another server", "Diagnose this server. --model is then the reference.", "BASE/v1")
    ] = None,
    api_key: Annotated[
        str | None, Option(envvar="VLLM_API_KEY", metavar="KEY", help="Its key.", rich_help_panel="Another server")
    ] = None,
    timeout: Annotated[float, flag("Another server", "How long it may stay silent.", "SECONDS")] = 120,
) -> None:
    """Name the cause of a blank, looping or broken reply. Exits with 0 if it is healthy, else with 1."""
    from maskwright.diagnosis import diagnose_case, open_case
    from maskwright.doctor import CannotDiagnose
    from maskwright.doctor.terminal import render

    if flags.model is None and url is None:
        raise CommandError("give --model, --url or both")
    if url is not None:
        flags.refuse_engine_settings(but=("model", "revision", "trust_remote_code"))
    if html is not None and (html.is_dir() or not html.parent.is_dir()):
        raise CommandError(f"cannot write {html}: it must name a file in a folder that exists")
    file = Document.read(request)
    try:
        case = open_case(json.dumps(file.data()), flags.options(), url)
    except CannotDiagnose as error:
        raise _in_field(file, error) or CommandError(f"{request}: {error}") from None

    def progress(message: str) -> None:
        Console(stderr=True).print(Text(printable(message), "dim"), soft_wrap=True)

    first = None if compare is None else Document.read(compare).data()
    config = None if flags.model is None else flags.config()
    engine = replace(flags, skip_self_check=True)
    try:
        diagnosis = diagnose_case(
            case, config, lambda _: engine.load(), url, api_key, timeout, tolerance, progress, first
        )
    except CannotDiagnose as error:
        raise _in_field(file, error) or CommandError(str(error)) from None
    except CommandError as error:
        raise CommandError(str(error)) from None  # status 1 is for verdicts
    if as_json:
        print(json.dumps(diagnosis.to_dict(), indent=2))
    else:
        Console().print(render(diagnosis))
    if html is not None:
        try:
            html.write_text(diagnosis.to_html(), encoding="utf-8")
        except OSError as error:
            raise CommandError(f"cannot write {html}: {error.strerror}") from None
    raise Exit(0 if diagnosis.verdict == "healthy" else 1)


def _in_field(file: Document, error: Exception) -> CommandError | None:
    """`error` with the file and line of the field that caused it, if a field did."""
    param = getattr(error.__context__, "param", None)
    return file.fault(str(error), re.findall(r"\w+", param)) if param else None
