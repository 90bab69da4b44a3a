"""Habits of vLLM's command line that typer lacks."""

import json
from collections.abc import Sequence

from maskwright.cli.errors import CommandError

_OWN_FLAGS = ("--help", "--version")
_LIST_FLAGS = ("--served-model-name", "--api-key")
_DOTTED_FLAG = "--structured-outputs-config"


def respell(arguments: Sequence[str]) -> list[str]:
    """Reads flags with no command before them, `--flag_name`, `--served-model-name A B` and `--flag.key VALUE`."""
    is_bare = bool(arguments) and arguments[0].startswith("-") and arguments[0] not in _OWN_FLAGS
    respelt = ["serve"] if is_bare else []
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            return [*respelt, argument, *rest]
        if argument.startswith("--"):
            flag, equals, value = argument.partition("=")
            flag = flag.replace("_", "-")
            if flag.startswith(f"{_DOTTED_FLAG}."):
                if not equals and (value := next(rest, "-")).startswith("-"):
                    raise CommandError(f"{flag} needs a value")
                respelt += [_DOTTED_FLAG, json.dumps({flag.partition(".")[2].replace("-", "_"): value})]
            else:
                respelt.append(flag + equals + value)
        elif len(respelt) > 1 and respelt[-2] in _LIST_FLAGS and not argument.startswith("-"):
            respelt += [respelt[-2], argument]
        else:
            respelt.append(argument)
    return respelt
