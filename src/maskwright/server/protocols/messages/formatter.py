"""`Delta`s as a message, whole or as the events of a stream."""

import uuid
from collections.abc import Iterator, Sequence
from typing import ClassVar

from maskwright.runtime import Delta, Finish, ToolCall, Usage
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json, as_object, finish_fields
from maskwright.server.protocols.messages.body import MessagesBody

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class MessagesFormatter:
    names_events: ClassVar[bool] = True

    def __init__(self, model: str, body: MessagesBody, prompts: Sequence[Sequence[int]], usage: Usage) -> None:
        self._head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
        self._usage = usage
        self._blocks: list[str] = []  # the type of each that a stream has opened

    def whole(self, choices: Sequence[Delta]) -> Json:
        [choice] = choices
        assert choice.finish is not None
        content = [_thinking(choice.reasoning)] if choice.reasoning else []
        if choice.content or not choice.tool_calls:  # clients look for a text, even an empty one
            content.append(_text(choice.content))
        content += map(_tool_use, choice.tool_calls)
        for block, fields in zip(reversed(content), reversed(choice.finish.call_fields), strict=False):
            block["fields"] = fields
        ending = _ending(choice.finish) | finish_fields(choice.finish)
        return {**self._head, "content": content, **ending, "usage": self._counts()}

    def start(self) -> Iterator[Json]:
        message: Json = {
            **self._head,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._counts(),
        }
        yield {"type": "message_start", "message": message}

    def feed(self, delta: Delta) -> Iterator[Json]:
        if delta.reasoning:
            yield from self._grow(_thinking(""), {"type": "thinking_delta", "thinking": delta.reasoning})
        is_empty = delta.finish is not None and not delta.tool_calls and self._blocks in ([], ["thinking"])
        if delta.content or is_empty:
            yield from self._grow(_text(""), {"type": "text_delta", "text": delta.content})
        for call in delta.tool_calls:
            if call.name is not None:
                yield from self._open(_tool_use(call) | {"input": {}})
            yield self._event("delta", delta={"type": "input_json_delta", "partial_json": call.arguments})
        if delta.finish is not None:
            yield self._event("stop")
            ending = {"type": "message_delta", "delta": _ending(delta.finish), "usage": self._counts()}
            yield ending | finish_fields(delta.finish)

    def finish(self) -> Iterator[Json]:
        yield {"type": "message_stop"}

    def fail(self, error: ApiError) -> Iterator[Json]:
        yield error.anthropic_body()

    def _grow(self, empty: Json, delta: Json) -> Iterator[Json]:
        if self._blocks[-1:] != [empty["type"]]:
            yield from self._open(empty)
        yield self._event("delta", delta=delta)

    def _open(self, block: Json) -> Iterator[Json]:
        if self._blocks:
            yield self._event("stop")
        self._blocks.append(block["type"])
        yield self._event("start", content_block=block)

    def _event(self, kind: str, **fields: Json) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self._blocks) - 1, **fields}

    def _counts(self) -> Json:
        return {"input_tokens": self._usage.prompt_tokens, "output_tokens": self._usage.completion_tokens}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking(text: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": ""}


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}


def _ending(finish: Finish) -> Json:
    if finish.reason == "stop" and isinstance(finish.stop_reason, str):
        return {"stop_reason": "stop_sequence", "stop_sequence": finish.stop_reason}
    return {"stop_reason": _STOP_REASONS[finish.reason or "stop"], "stop_sequence": None}
