"""`--config FILE`: vLLM's YAML file of flags."""

import json
from pathlib import Path
from typing import Any

from typer import BadParameter, Context

from maskwright.cli.documents import Document
from maskwright.cli.spelling import with_dashes


def apply_config(context: Context, path: Path | None) -> Path | None:
    """Makes the file's values the command's defaults, so that a flag on the command line wins."""
    if path is None:
        return None
    file = Document.read(path)
    if not isinstance(data := file.data(), dict):
        raise file.fault("a config file maps flags to values, as in `port: 8000`")
    flags = {name: each for each in context.command.params for name in (*each.opts, *each.secondary_opts)}
    defaults: dict[str, Any] = {}
    for key, value in data.items():
        name = "--" + with_dashes(key).removeprefix("--")
        flag: Any = flags.get(name)
        if flag is None or name in ("--config", "--help"):
            raise file.fault(f"{key} is not a setting of {context.command_path}", [key])
        if flag.name in defaults:
            raise file.fault(f"{name} is set twice", [key])
        if value is None:
            raise file.fault(f"{key} has no value", [key])
        if isinstance(value, list) and not flag.multiple:
            raise file.fault(f"{key} takes one value, not a list", [key])
        texts = [each if isinstance(each, str) else json.dumps(each) for each in _as_list(value)]
        try:
            value = flag.process_value(context, texts if flag.multiple else texts[0])
        except BadParameter as error:
            raise file.fault(f"{key}: {error.message}", [key]) from None
        defaults[flag.name] = not value if name in flag.secondary_opts else value
    context.default_map = defaults
    return path


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
