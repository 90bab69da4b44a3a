"""The items of a response's output, and their stream events."""

import uuid
from collections.abc import Iterator
from typing import ClassVar

from maskwright.server.protocols.formatter import Json

Event = tuple[str, Json]
"""A type without its `response.`, and the other fields."""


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
    id_prefix = "fc"

    def __init__(self, index: int, call_id: str, name: str) -> None:
        super().__init__(index)
        self._call_id, self._name = call_id, name

    def _fields(self) -> Json:
        return {"type": "function_call", "call_id": self._call_id, "name": self._name, "arguments": self._text}

    def _delta(self, piece: str) -> Event:
        return self._event("function_call_arguments.delta", delta=piece)

    def _done(self) -> Iterator[Event]:
        yield self._event("function_call_arguments.done", name=self._name, arguments=self._text)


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
