"""The flags that say which model extracts: one that is loaded here, or another server's."""

from dataclasses import dataclass, fields
from typing import Annotated

from typer import Option

from maskwright.cli.flags import DEFAULT_MODEL, MODEL_HELP, ModelFlags, flag
from maskwright.cli.server_flags import ServerFlags

_REMOTE = "Another server"
_PREFIX_CACHE_TOKENS = 4096
"""Enough for the instructions. No text is read twice, so caching more would only fill the KV cache with past rows."""


@dataclass(frozen=True)
class ExtractFlags(ModelFlags):
    model: Annotated[
        str | None, flag("Model", f"{MODEL_HELP} By default {DEFAULT_MODEL}, or with --url the first that it lists.")
    ] = None
    url: Annotated[str | None, flag(_REMOTE, "Use this OpenAI-compatible server, and load no model.", "BASE/v1")] = None
    api_key: Annotated[
        str | None, Option(envvar="VLLM_API_KEY", metavar="KEY", help="Its key.", rich_help_panel=_REMOTE)
    ] = None
    concurrency: Annotated[int, Option(min=1, metavar="N", help="Requests open at once.", rich_help_panel=_REMOTE)] = 16
    timeout: Annotated[
        float,
        Option(min=0.001, max=1e6, metavar="SECONDS", help="How long one reply may take.", rich_help_panel=_REMOTE),
    ] = 600
    max_retries: Annotated[
        int, Option(min=0, metavar="N", help="After a timeout, a lost connection, 429 or 5xx.", rich_help_panel=_REMOTE)
    ] = 5

    def for_engine(self) -> ServerFlags:
        given = {each.name: getattr(self, each.name) for each in fields(ModelFlags)}
        if self.prefix_cache_tokens is None:
            given["prefix_cache_tokens"] = _PREFIX_CACHE_TOKENS
        return ServerFlags(**given).resolved()
