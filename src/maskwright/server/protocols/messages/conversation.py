"""Anthropic's messages and their content blocks, as the messages of a chat."""

from collections.abc import Iterator
from typing import Any, Literal

from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.reading import LenientModel, Path, place_of, validate
from maskwright.templates.image_parts import ImagePart


class _Message(LenientModel):
    role: Literal["user", "assistant", "system"]
    content: Any


class _Text(LenientModel):
    text: str


class _Thinking(LenientModel):
    thinking: str


class _Source(LenientModel):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: Any = ""


class _Attachment(LenientModel):
    source: _Source
    title: str | None = None
    context: str | None = None


class _SearchResult(LenientModel):
    source: str
    title: str
    content: Any


class _ToolUse(LenientModel):
    id: str
    name: str
    input: Json


class _ToolResult(LenientModel):
    tool_use_id: str
    content: Any = ""
    is_error: bool = False


def messages_of(system: object, messages: list[Json]) -> list[Json]:
    found: list[Json] = [{"role": "system", "content": _parts(system, ("system",))}] if system else []
    for index, each in enumerate(messages):
        message = validate(each, _Message, ("messages", index))
        blocks = list(_blocks(message.content, ("messages", index, "content")))
        found += [_assistant(blocks)] if message.role == "assistant" else _with_results(message.role, blocks)
    return found


def _blocks(content: object, path: Path) -> Iterator[tuple[Json, Path]]:
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not (isinstance(content, list) and all(isinstance(block, dict) for block in content)):
        raise ApiError(f"{place_of(path)} must be a string or a list of content blocks", place_of(path))
    return ((block, (*path, index)) for index, block in enumerate(content))


def _assistant(blocks: list[tuple[Json, Path]]) -> Json:
    parts, thoughts, calls = [], [], []
    for block, path in blocks:
        if block.get("type") == "thinking":
            thoughts.append(validate(block, _Thinking, path).thinking)
        elif block.get("type") == "tool_use":
            call = validate(block, _ToolUse, path)
            calls.append({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input}})
        elif block.get("type") != "redacted_thinking":
            parts += _part(block, path)
    return {"role": "assistant", "content": parts, "reasoning": "".join(thoughts) or None, "tool_calls": calls}


def _with_results(role: str, blocks: list[tuple[Json, Path]]) -> list[Json]:
    """Each result is a message of its own in a chat, before the user's other blocks."""
    results: list[Json] = []
    parts = []
    for block, path in blocks:
        if block.get("type") == "tool_result":
            result = validate(block, _ToolResult, path)
            content = [*(["The call failed:"] if result.is_error else []), *_parts(result.content, (*path, "content"))]
            results.append({"role": "tool", "tool_call_id": result.tool_use_id, "content": content})
        else:
            parts += _part(block, path)
    return [*results, {"role": role, "content": parts}] if parts or not results else results


def _parts(content: object, path: Path) -> list[str | ImagePart]:
    return [part for block in _blocks(content, path) for part in _part(*block)]


def _part(block: Json, path: Path) -> list[str | ImagePart]:
    kind, place = block.get("type"), place_of(path)
    if kind == "text":
        return [validate(block, _Text, path).text]
    if kind == "search_result":
        found = validate(block, _SearchResult, path)
        return [f"{found.title} ({found.source})", *_parts(found.content, (*path, "content"))]
    if kind not in ("image", "document"):
        raise ApiError.unsupported(place, f"a block of the type {kind!r} cannot be read here")
    attachment = validate(block, _Attachment, path)
    source, heading = attachment.source, list(filter(None, (attachment.title, attachment.context)))
    match kind, source.type:
        case "image", "base64":
            return [ImagePart(f"data:{source.media_type};base64,{source.data}", place)]
        case "image", "url":
            return [ImagePart(source.url, place)]
        case "document", "text":
            return [*heading, source.data]
        case "document", "content":
            return [*heading, *_parts(source.content, (*path, "source", "content"))]
    raise ApiError.unsupported(f"{place}.source", "send an image as base64 or a URL, and a document as text")
