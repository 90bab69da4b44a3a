"""Spellings of vLLM's command line that Typer does not have."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from maskwright.cli.errors import CommandError

_ROOT_FLAGS = ("--help", "--version")
_LIST_FLAGS = ("--served-model-name", "--api-key", "--lora-modules", "--allowed-media-domains")
"""Other repeatable options, such as `--choice`, take one value each time: an argument may follow them."""
_DOTTED_FLAG = "--structured-outputs-config"


def with_dashes(name: str) -> str:
    """Typer's `token_normalize_func`, which lets `--max_model_len` stand for `--max-model-len`."""
    return name.replace("_", "-")


def respell(arguments: Sequence[str], commands: Mapping[str, Any]) -> list[str]:
    """Rewrites flags with no command before them, `--api-key A B` and `--flag.key VALUE` into what Typer parses."""
    if arguments and arguments[0].startswith("-") and arguments[0] not in _ROOT_FLAGS:
        arguments = ["serve", *arguments]
    if not arguments or (command := commands.get(with_dashes(arguments[0]))) is None:
        return list(arguments)
    options = [each for each in command.params if each.param_type_name == "option" and not each.is_flag]
    return [arguments[0], *_expand(deque(arguments[1:]), {name: each for each in options for name in each.opts})]


def _expand(rest: deque[str], value_options: Mapping[str, Any]) -> Iterator[str]:
    """Consumes each option together with its value, so that a value is never read as an option."""
    while rest and rest[0] != "--":
        argument = rest.popleft()
        flag, equals, value = argument.partition("=")
        flag = with_dashes(flag)
        if flag.startswith(f"{_DOTTED_FLAG}.") and _DOTTED_FLAG in value_options:
            if not (equals or _starts_with_value(rest)):
                raise CommandError(f"{flag} needs a value")
            key = flag.partition(".")[2].replace("-", "_")
            yield from (_DOTTED_FLAG, json.dumps({key: value if equals else rest.popleft()}))
        elif flag in value_options and not equals and rest:
            yield from (argument, rest.popleft())
            while flag in _LIST_FLAGS and value_options[flag].multiple and _starts_with_value(rest):
                yield from (argument, rest.popleft())
        else:
            yield argument
    yield from rest


def _starts_with_value(rest: deque[str]) -> bool:
    return bool(rest) and not rest[0].startswith("-")
