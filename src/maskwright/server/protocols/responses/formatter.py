"""`Delta`s as a response, whole or as the events of a stream."""

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from maskwright.runtime import Delta, Usage
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json, finish_fields, logprob_entry
from maskwright.server.protocols.responses.body import ResponsesBody
from maskwright.server.protocols.responses.items import CALLS, Call, Event, Item, Message, Reasoning


class ResponsesFormatter:
    """A response has one choice, and never shows its `prompts`."""

    names_events: ClassVar[bool] = True

    def __init__(self, model: str, body: ResponsesBody, prompts: Sequence[Sequence[int]], usage: Usage) -> None:
        head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": int(time.time()), "model": model}
        state = {"status": "in_progress", "error": None, "incomplete_details": None, "usage": None}
        self._fields = head | state | body.echoed()
        self._callees = body.offer.callees
        self._usage = usage
        self._items: list[Item] = []
        self._logprobs: list[Json] = []
        self._is_cut = False
        self._numbers = itertools.count()

    def whole(self, choices: Sequence[Delta]) -> Json:
        """It is built as a stream of one delta, so the two cannot differ."""
        [choice] = choices
        self.feed(choice)
        return self.finish()[-1]["response"]

    def start(self) -> list[Json]:
        return self._numbered((kind, {"response": self._shown()}) for kind in ("created", "in_progress"))

    def feed(self, delta: Delta) -> list[Json]:
        return self._numbered(self._events(delta))

    def finish(self) -> list[Json]:
        status = "incomplete" if self._is_cut else "completed"
        events = list(self._items[-1].close(status))
        self._fields |= {"status": status, "usage": _counts(self._usage)}
        if self._is_cut:
            self._fields["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            self._fields["completed_at"] = int(time.time())
        return self._numbered([*events, (status, {"response": self._shown()})])

    def fail(self, error: ApiError) -> list[Json]:
        event = error.event(next(self._numbers))
        if self._items:
            self._items[-1].status = "incomplete"
        self._fields |= {"status": "failed", "error": {"code": "server_error", "message": event["message"]}}
        return [event, *self._numbered([("failed", {"response": self._shown()})])]

    def _events(self, delta: Delta) -> Iterator[Event]:
        answer = (token for token in delta.tokens if not token.is_reasoning)
        self._logprobs += (logprob_entry(token.logprob) for token in answer if token.logprob)
        if delta.reasoning:
            if not self._items:
                yield from self._open(Reasoning(0))
            yield from self._items[-1].grow(delta.reasoning)
        if delta.content:
            yield from self._say(delta.content)
        for call in delta.tool_calls:
            if call.id and call.name:
                callee = self._callees[call.name]
                yield from self._open(CALLS[callee.type](len(self._items), call.id, callee))
            yield from self._items[-1].grow(call.arguments)
        if delta.finish is not None:
            if all(isinstance(item, Reasoning) for item in self._items):
                yield from self._say("")  # clients look for a message, even an empty one
            self._is_cut = delta.finish.reason == "length"
            self._fields |= finish_fields(delta.finish)
            calls = (item for item in self._items if isinstance(item, Call))
            for item, fields in zip(calls, delta.finish.call_fields, strict=False):
                item.extras = {"fields": fields}

    def _say(self, text: str) -> Iterator[Event]:
        if not (self._items and isinstance(self._items[-1], Message)):
            yield from self._open(Message(len(self._items), self._logprobs))
        yield from self._items[-1].grow(text)

    def _open(self, item: Item) -> Iterator[Event]:
        if self._items:
            yield from self._items[-1].close("completed")
        self._items.append(item)
        yield from item.open()

    def _shown(self) -> Json:
        return self._fields | {"output": [item.shown() for item in self._items]}

    def _numbered(self, events: Iterable[Event]) -> list[Json]:
        return [{"type": f"response.{kind}", "sequence_number": next(self._numbers), **rest} for kind, rest in events]


def _counts(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cache_write_tokens": 0, "cached_tokens": usage.cached_tokens},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens,
    }
