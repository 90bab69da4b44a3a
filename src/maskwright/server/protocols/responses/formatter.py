"""A chat's reply as a response, whole or as the events of a stream."""

import itertools
import time
import uuid
from collections.abc import Iterable, Iterator

from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.items import Call, Event, Item, Message, Reasoning


class ResponsesFormatter:
    """One request's response. `settings` are the fields of the request that it repeats."""

    def __init__(self, model: str, settings: Json) -> None:
        head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": int(time.time()), "model": model}
        state = {"status": "in_progress", "error": None, "incomplete_details": None, "usage": None}
        self._fields = head | state | settings
        self._items: list[Item] = []
        self._logprobs: list[Json] = []
        self._is_cut = False
        self._numbers = itertools.count()

    def whole(self, completion: Json) -> Json:
        """A reply that is not streamed reads as a stream of one chunk, so the two cannot differ."""
        self.feed(completion)
        return self.finish()[-1]["response"]

    def start(self) -> list[Json]:
        return self._numbered((kind, {"response": self._shown()}) for kind in ("created", "in_progress"))

    def feed(self, chunk: Json) -> list[Json]:
        if chunk.get("usage"):
            self._fields["usage"] = _usage(chunk["usage"])
        return self._numbered(event for choice in chunk["choices"] for event in self._read(choice))

    def finish(self) -> list[Json]:
        status = "incomplete" if self._is_cut else "completed"
        events = list(self._items[-1].close(status))
        self._fields["status"] = status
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

    def _read(self, choice: Json) -> Iterator[Event]:
        delta = choice.get("message") or choice["delta"]
        if choice["logprobs"]:
            tokens = zip(choice["logprobs"]["content"], choice["token_pieces"], strict=True)
            self._logprobs += (logprob for logprob, piece in tokens if not piece["reasoning"])
        if delta.get("reasoning"):
            if not self._items:
                yield from self._open(Reasoning(0))
            yield from self._items[-1].grow(delta["reasoning"])
        if delta.get("content"):
            yield from self._say(delta["content"])
        for call in delta.get("tool_calls") or ():
            if call.get("id"):
                yield from self._open(Call(len(self._items), call["id"], call["function"]["name"]))
            yield from self._items[-1].grow(call["function"]["arguments"])
        if choice["finish_reason"]:
            if all(isinstance(item, Reasoning) for item in self._items):
                yield from self._say("")  # clients look for an answer, be it empty
            self._is_cut = choice["finish_reason"] == "length"
            self._fields |= {name: choice[name] for name in ("diagnostics", "probabilities") if name in choice}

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


def _usage(chat: Json) -> Json:
    return {
        "input_tokens": chat["prompt_tokens"],
        "input_tokens_details": {"cache_write_tokens": 0, **chat["prompt_tokens_details"]},
        "output_tokens": chat["completion_tokens"],
        "output_tokens_details": {"reasoning_tokens": 0, **chat.get("completion_tokens_details", {})},
        "total_tokens": chat["total_tokens"],
    }
