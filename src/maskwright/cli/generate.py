"""`maskwright generate`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from maskwright.cli.documents import Document
from maskwright.cli.errors import CommandError
from maskwright.cli.flags import ModelFlags, bad_flag, flag, with_model_flags
from maskwright.cli.terminal import complain
from maskwright.engine import InvalidParameter, SamplingParams
from maskwright.guided import Choice, Constraint, ConstraintError, Regex
from maskwright.guided.errors import CompilerUnavailable
from maskwright.runtime import Chat, Task, Text
from maskwright.templates import PromptError


@with_model_flags
def generate(
    flags: ModelFlags,
    prompt: Annotated[str, Argument(help="The user's message.")],
    system: Annotated[str | None, Option(help="A system message.")] = None,
    raw: Annotated[
        bool, Option("--raw", help="Continue the prompt as it is, as a model with no chat template does.")
    ] = False,
    max_tokens: Annotated[int | None, Option(help="By default, all that the context has room for.")] = None,
    temperature: Annotated[float | None, Option(help="0 is greedy. By default the model's, else 1.")] = None,
    json_schema: Annotated[Path | None, flag("Constraint", "A JSON Schema, as JSON or YAML.", "FILE")] = None,
    regex: Annotated[str | None, flag("Constraint", "A regular expression for the whole reply.", "PATTERN")] = None,
    choice: Annotated[list[str] | None, flag("Constraint", "One allowed reply; repeat it for each.", "TEXT")] = None,
    grammar: Annotated[Path | None, flag("Constraint", "A GBNF or Lark grammar.", "FILE")] = None,
) -> None:
    """Print one reply. Warnings go to standard error."""
    if raw and system is not None:
        raise CommandError("--raw and --system do not go together")
    options = flags.options()
    given = {"max_tokens": max_tokens, "temperature": temperature, "seed": flags.seed}
    sampling: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    messages = [
        {"role": role, "content": text} for role, text in (("system", system), ("user", prompt)) if text is not None
    ]
    if sum(value is not None for value in (json_schema, regex, choice or None, grammar)) > 1:
        raise CommandError("give only one of --json-schema, --regex, --choice and --grammar")
    file = Document.read(path) if (path := json_schema or grammar) else None
    try:
        SamplingParams(**sampling)  # a bad value need not wait for the model
        constraint: Constraint | None
        if file is not None:
            constraint = file.schema(options) if json_schema else file.grammar()
        else:
            constraint = Choice(choice) if choice else None if regex is None else Regex(regex)
        with closing(flags.load()) as runtime:
            is_chat = system is not None or (runtime.inputs.renderer.has_template and not raw)
            [reply] = runtime.run([Task(Chat(messages) if is_chat else Text(prompt), constraint, sampling, options)])
    except ConstraintError as error:
        if file is not None:
            raise file.refusal(error) from None
        raise CommandError(f"{'--choice' if choice else '--regex'}: {error}") from None
    except InvalidParameter as error:
        raise bad_flag(error) from None
    except PromptError as error:
        raise CommandError(str(error)) from None
    except CompilerUnavailable as error:
        raise CommandError(str(error), status=1) from None
    finish = reply.finish
    assert finish is not None
    if finish.error is not None:
        raise CommandError(f"{finish.error.code}: {finish.error}", status=1)
    sys.stdout.buffer.write(f"{reply.text}\n".encode())  # UTF-8 in any locale, since a reply may hold any character
    sys.stdout.flush()
    for warning in finish.warnings:
        complain("warning", f"{warning.code}: {warning.message}")
    if finish.closed_early or finish.reason == "length":
        complain("warning", f"the reply was {'closed early' if finish.closed_early else 'cut'} at its token limit")
    if constraint is not None and not finish.complete:
        raise CommandError("the reply is incomplete, so it does not fit the constraint", status=1)
