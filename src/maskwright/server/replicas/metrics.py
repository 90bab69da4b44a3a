"""Merges the `/metrics` of all replicas. Scraping one replica at a time would make counters jump."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from starlette.types import Message, Scope, Send

from maskwright.engine import EngineStopped
from maskwright.server.replicas.link import Link


async def gather_metrics(links: Sequence[Link], scope: Scope, send: Send) -> None:
    """Sends the merged metrics. If no replica returns 200, as with a wrong key, forwards the first one's error."""
    # Drop the Accept headers, so that each replica answers in uncompressed plain text.
    plain = {**scope, "headers": [header for header in scope["headers"] if not header[0].startswith(b"accept")]}
    answers: dict[int, list[Message]] = {}

    async def ask(link: Link) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        with suppress(EngineStopped):
            await link.exchange(plain, b"", messages.put)
            answers[link.number] = [messages.get_nowait() for _ in range(messages.qsize())]

    await asyncio.gather(*map(ask, links))
    if not answers:
        raise EngineStopped("no replica is up; they are being replaced")
    pages = {
        number: b"".join(part.get("body", b"") for part in parts).decode()
        for number, (head, *parts) in sorted(answers.items())
        if head["status"] == 200
    }
    if pages:
        headers = [(b"content-type", CONTENT_TYPE_LATEST.encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": generate_latest(_Merged(pages))})
    else:
        for message in next(iter(answers.values())):
            await send(message)


class _Merged(Collector):
    """The samples of each replica's page, labelled with its number."""

    def __init__(self, pages: Mapping[int, str]) -> None:
        self._pages = pages

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for number, page in self._pages.items():
            for family in text_string_to_metric_families(page):
                merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                merged.samples += [
                    sample._replace(labels={**sample.labels, "replica": str(number)}) for sample in family.samples
                ]
        return families.values()
