"""Gets an item's record from the model, in parts if its text is too long."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

from maskwright.cli.errors import CommandError
from maskwright.cli.extract.inputs import Item
from maskwright.cli.extract.merging import merge
from maskwright.cli.extract.model import ServedModel
from maskwright.cli.extract.parts import split
from maskwright.cli.extract.readers import Content
from maskwright.cli.extract.recipe import Recipe
from maskwright.cli.extract.records import Record, Span, Tree, data_of
from maskwright.cli.extract.replies import error_of, read_reply
from maskwright.cli.extract.values import as_json
from maskwright.cli.jobs.answers import Answer, worst
from maskwright.guided.validation import InvalidText, Unchecked, check
from maskwright.templates.messages import Message

_MOST_REPLY_TOKENS = 4096
_LEAST_PART = 64
"""In tokens or characters. A context with less room for the text is of no use."""
_TEMPLATE_TOKENS = 64  # about the most that a chat template adds
_BYTES_PER_TOKEN = 4  # English
_TOO_LONG = re.compile(r"context|too (long|large|many tokens)|max\w*.(model|seq\w*|input).len", re.IGNORECASE)


class Extractor:
    """With `wants_logprobs`, another server is asked for those, which give each value's probability."""

    def __init__(self, model: ServedModel, recipe: Recipe, wants_logprobs: bool) -> None:
        self._model, self._recipe, self._wants_logprobs = model, recipe, wants_logprobs
        self._max_tokens = recipe.max_tokens or min(model.context // 4, _MOST_REPLY_TOKENS)
        self._turns = asyncio.Semaphore(model.server.width)
        self._reader = ThreadPoolExecutor(1)  # PDFium is not thread-safe
        self._overhead: int | None = None
        self._room = 0

    async def measure(self) -> None:
        """Finds how many tokens of text fit between the instructions and the reply. Call it first."""
        messages = self._recipe.messages("")
        self._overhead = await self._model.count_tokens({"messages": messages})
        overhead = self._overhead or _TEMPLATE_TOKENS + sum(len(each["content"].encode()) for each in messages) // 2
        self._room = self._model.context - self._max_tokens - overhead - _LEAST_PART // 2
        if self._room < _LEAST_PART:
            sizes = f"{overhead} for the prompt and the fields' descriptions, and {self._max_tokens} for the reply"
            advice = "lower --max-tokens, or raise --max-model-len"
            raise CommandError(
                f"a context of {self._model.context} tokens has no room for a text after {sizes}: {advice}"
            )

    async def record(self, item: Item) -> Record:
        try:
            content = await asyncio.get_running_loop().run_in_executor(self._reader, item.read)
        except ValueError as error:
            return Record.failed("unreadable", str(error))
        parts = await self._parts(content, Span(0, len(content.text)))
        record = parts[0] if len(parts) == 1 else await asyncio.to_thread(merge, parts, content.text, self._fits)
        if content.unread is None:
            return record
        return replace(record, status=worst([record.status, "cut"]), warnings=(content.unread, *record.warnings))

    async def _parts(self, content: Content, span: Span) -> list[Record]:
        """Splits `span` until each part fits, by our count and then by the server's word."""
        async with self._turns:
            text = content.text[span.start : span.end]
            if (load := await self._load(text)) <= 1:
                answer = await self._ask(self._recipe.messages(text, content.image_url))
                if not (_is_too_long(answer) and len(text) > _LEAST_PART):
                    return [read_reply(answer, self._recipe.schema, content.text, span)]
        spans = split(content.text, span, load)
        return list(chain.from_iterable(await asyncio.gather(*(self._parts(content, each) for each in spans))))

    async def _load(self, text: str) -> float:
        """The share of the room that `text` takes. Where the server cannot count, each byte may be a token."""
        most = len(text.encode()) / self._room
        if most <= 1 or self._overhead is None:
            return most
        if most > 4 * _BYTES_PER_TOKEN:  # far too long, so not worth sending
            return most / _BYTES_PER_TOKEN
        count = await self._model.count_tokens({"messages": self._recipe.messages(text)})
        return most if count is None else (count - self._overhead) / self._room

    async def _ask(self, messages: list[Message]) -> Answer:
        recipe, has_logprobs = self._recipe, self._wants_logprobs
        body = {"messages": messages, "response_format": recipe.response_format, "temperature": 0}
        body |= {"max_tokens": self._max_tokens, **({"logprobs": True} if has_logprobs else {}), **recipe.extra_body}
        if self._model.gives_fields:
            body["guided_options"] = {**recipe.extra_body.get("guided_options", {}), "fields": True}
        answer = await self._model.post("/v1/chat/completions", body)
        error = "" if answer.status_code == 200 else error_of(answer)
        if has_logprobs and "logprobs" in error:
            self._wants_logprobs = False
            return await self._ask(messages)
        if answer.status_code in (404, 405) or error.startswith(("invalid_constraint", "unsupported_parameter")):
            raise CommandError(f"no request can succeed: {error}")
        return answer

    def _fits(self, tree: Tree) -> bool:
        try:
            check(self._recipe.schema, as_json(data_of(tree)))
        except (InvalidText, Unchecked):
            return False
        return True


def _is_too_long(answer: Answer) -> bool:
    is_refusal = answer.status_code in (400, 422)
    return answer.status_code == 413 or (is_refusal and _TOO_LONG.search(error_of(answer)) is not None)
