"""The items of a response's output, and their stream events."""

import json
import re
import uuid
from collections.abc import Iterator
from typing import ClassVar

from maskwright.server.protocols.formatter import Json, as_object
from maskwright.server.protocols.responses.tools import TOOL_SEARCH, Callee

Event = tuple[str, Json]
"""A type without its `response.`, and the other fields."""

# A value's whole characters. Half a surrogate pair waits for the other.
_STRING_SO_FAR = re.compile(r'[^:]*:\s*"((?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])....|\\u....\\u....)*+)')


class Item:
    """An item whose text is streamed in deltas."""

    id_prefix: ClassVar[str]

    def __init__(self, index: int) -> None:
        self.status = "in_progress"
        self.extras: Json = {}
        """Our own fields."""
        self._id = f"{self.id_prefix}_{uuid.uuid4().hex}"
        self._index = index
        self._pieces: list[str] = []

    def shown(self) -> Json:
        return {"id": self._id, "status": self.status, **self._fields(), **self.extras}

    def open(self) -> Iterator[Event]:
        yield "output_item.added", {"output_index": self._index, "item": self.shown()}

    def grow(self, piece: str) -> Iterator[Event]:
        if piece:
            self._pieces.append(piece)
            yield self._delta(piece)

    def close(self, status: str) -> Iterator[Event]:
        self.status = status
        yield from self._done()
        yield "output_item.done", {"output_index": self._index, "item": self.shown()}

    @property
    def _text(self) -> str:
        return "".join(self._pieces)

    def _event(self, kind: str, **fields: object) -> Event:
        return kind, {"item_id": self._id, "output_index": self._index, **fields}

    def _fields(self) -> Json:
        raise NotImplementedError

    def _delta(self, piece: str) -> Event:
        raise NotImplementedError

    def _done(self) -> Iterator[Event]:
        raise NotImplementedError


class Call(Item):
    """A function's call. It grows by pieces of JSON arguments, as its subclasses do."""

    id_prefix = "fc"

    def __init__(self, index: int, call_id: str, callee: Callee) -> None:
        super().__init__(index)
        self._call_id, self._name = call_id, callee.name
        self._head = {"call_id": call_id, "name": callee.name}
        if callee.namespace is not None:
            self._head["namespace"] = callee.namespace

    def _fields(self) -> Json:
        return {"type": "function_call", **self._head, "arguments": self._text}

    def _delta(self, piece: str) -> Event:
        return self._event("function_call_arguments.delta", delta=piece)

    def _done(self) -> Iterator[Event]:
        yield self._event("function_call_arguments.done", name=self._name, arguments=self._text)


class CustomCall(Call):
    """Its text is the one string among the arguments, decoded as it arrives."""

    id_prefix = "ctc"
    _unread = ""

    def grow(self, piece: str) -> Iterator[Event]:
        self._unread += piece
        if found := _STRING_SO_FAR.match(self._unread):
            self._unread = ':"' + self._unread[found.end() :]
            yield from super().grow(json.loads(f'"{found[1]}"'))

    def _fields(self) -> Json:
        return {"type": "custom_tool_call", **self._head, "input": self._text}

    def _delta(self, piece: str) -> Event:
        return self._event("custom_tool_call_input.delta", delta=piece)

    def _done(self) -> Iterator[Event]:
        yield self._event("custom_tool_call_input.done", input=self._text)


class SearchCall(Call):
    """A search for more tools, which the client runs. It has no events for its arguments."""

    id_prefix = "tsc"

    def grow(self, piece: str) -> Iterator[Event]:
        self._pieces.append(piece)
        return iter(())

    def _fields(self) -> Json:
        fields = {"call_id": self._call_id, "execution": "client", "arguments": as_object(self._text)}
        return {"type": "tool_search_call", **fields}

    def _done(self) -> Iterator[Event]:
        return iter(())


CALLS: dict[str, type[Call]] = {"function": Call, "custom": CustomCall, TOOL_SEARCH: SearchCall}


class _WithPart(Item):
    """An item that has its text in a single content part."""

    part_type: ClassVar[str]

    def open(self) -> Iterator[Event]:
        yield "output_item.added", {"output_index": self._index, "item": self.shown() | {"content": []}}
        yield self._event("content_part.added", content_index=0, part=self._part())

    def _part(self) -> Json:
        return {"type": self.part_type, "text": self._text}

    def _delta(self, piece: str, **more: object) -> Event:
        return self._event(f"{self.part_type}.delta", content_index=0, delta=piece, **more)

    def _done(self, **more: object) -> Iterator[Event]:
        yield self._event(f"{self.part_type}.done", content_index=0, text=self._text, **more)
        yield self._event("content_part.done", content_index=0, part=self._part())


class Reasoning(_WithPart):
    id_prefix = "rs"
    part_type = "reasoning_text"

    def _fields(self) -> Json:
        return {"type": "reasoning", "summary": [], "content": [self._part()]}


class Message(_WithPart):
    """`logprobs` are the answer's, and grow with it. Each delta carries those that are new."""

    id_prefix = "msg"
    part_type = "output_text"

    def __init__(self, index: int, logprobs: list[Json]) -> None:
        super().__init__(index)
        self._logprobs = logprobs
        self._sent = 0

    def _fields(self) -> Json:
        return {"type": "message", "role": "assistant", "content": [self._part()]}

    def _part(self) -> Json:
        logprobs = self._logprobs[:] if self._pieces else []
        return super()._part() | {"annotations": [], "logprobs": logprobs}

    def _delta(self, piece: str, **more: object) -> Event:
        new, self._sent = self._logprobs[self._sent :], len(self._logprobs)
        return super()._delta(piece, logprobs=new)

    def _done(self, **more: object) -> Iterator[Event]:
        return super()._done(logprobs=self._logprobs)
