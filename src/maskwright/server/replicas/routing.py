"""Cache-aware routing: prefers the replica with the request's guide or prefix cached, unless it is overloaded."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_MAX_PARSED_BYTES = 1 << 20  # parsing blocks the event loop that serves all streams
_PREFIX_CHARS = 256
_SPARE_REQUESTS = 4
_CONSTRAINTS = (
    "response_format.json_schema.schema",
    "response_format.schema",
    "response_format.regex_schema",
    "text.format.schema",
    "output_config.format.schema",
    "response_format.format",
    *(f"structured_outputs.{kind}" for kind in ("json", "regex", "choice", "grammar", "structural_tag")),
    *(f"guided_{kind}" for kind in ("json", "regex", "choice", "grammar")),
    "json_schema",
    "grammar",
    "regex",
    "ebnf",
    "structural_tag",
    "response_format.structures",
    "tools",
)
_PROMPTS = ("instructions", "system", "messages", "input", "prompt")


def affinity_key(body: bytes) -> str | None:
    """Returns the request's constraint, or else its prompt prefix, as a routing key. The replica validates the body."""
    if len(body) > _MAX_PARSED_BYTES:
        return None
    with suppress(ValueError, RecursionError):
        data = json.loads(body)
        if constraint := _first(data, _CONSTRAINTS):
            return json.dumps(constraint)
        if prompt := _first(data, _PROMPTS):
            return json.dumps(_opening(prompt))[:_PREFIX_CHARS]
    return None


def choose(key: str | None, loads: Mapping[int, int]) -> int:
    """Picks a replica. `loads` maps each live replica to its number of open requests.

    This is rendezvous hashing with bounded loads, so adding or removing a replica moves only that replica's keys.
    """
    if key is None:
        return min(loads, key=loads.__getitem__)
    least = min(loads.values())
    overload = least + max(_SPARE_REQUESTS, least // 4)
    with_room = (replica for replica, load in loads.items() if load < overload)
    return max(with_room, key=lambda replica: hashlib.blake2b(f"{replica} {key}".encode()).digest())


def _first(data: Any, paths: tuple[str, ...]) -> Any:
    for path in paths:
        value = data
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value:
            return value
    return None


def _opening(prompt: Any) -> Any:
    """Returns a conversation's first message, which all its later turns share. Other prompts are returned as is."""
    if isinstance(prompt, list) and isinstance(prompt[0], dict):
        return prompt[0].get("content", prompt[0].get("text"))
    return prompt
