"""The model behind a server: its name, its context, and how many tokens a prompt has for it."""

import json
from dataclasses import dataclass
from typing import Any, Protocol, Self

from maskwright.cli.errors import CommandError
from maskwright.cli.jobs.answers import Answer
from maskwright.cli.terminal import complain

ASSUMED_CONTEXT = 4096
"""Ollama's default, past which it drops the start of a prompt and says nothing."""


class Server(Protocol):
    width: int

    async def send(self, route: str, body: bytes | None = None) -> Answer: ...


@dataclass(frozen=True)
class ServedModel:
    server: Server
    name: str
    context: int
    gives_fields: bool
    """Whether it is Maskwright, which assesses each value itself."""

    @classmethod
    async def discover(cls, server: Server, name: str | None, context: int | None) -> Self:
        """Without a `name`, it is the first that the server lists."""
        listed = (await server.send("/v1/models")).body.get("data")
        cards = [card for card in listed if isinstance(card, dict) and "id" in card] if isinstance(listed, list) else []
        if not (name or cards):
            raise CommandError("the server lists no models: check that --url ends in /v1, or name one with --model")
        card = next((card for card in cards if name in (None, card["id"])), {})
        told = card.get("max_model_len") or (card.get("meta") or {}).get("n_ctx")  # vLLM's field, or llama.cpp's
        lengths = [each for each in (context, told) if isinstance(each, int) and each > 0]
        if not lengths:
            complain(
                "note",
                f"the server does not tell its context, so it is taken as {ASSUMED_CONTEXT}: see --max-model-len",
            )
        context = min(lengths, default=ASSUMED_CONTEXT)
        return cls(server, name or str(card["id"]), context, card.get("owned_by") == "maskwright")

    async def post(self, route: str, body: dict[str, Any]) -> Answer:
        return await self.server.send(route, json.dumps({"model": self.name, **body}).encode())

    async def count_tokens(self, chat: dict[str, Any]) -> int | None:
        """None unless the server has vLLM's `/tokenize`."""
        count = (await self.post("/tokenize", chat)).body.get("count")
        return count if isinstance(count, int) and count > 0 else None
