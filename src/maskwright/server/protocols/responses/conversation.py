"""The items of `input` as the messages of a chat."""

from collections.abc import Iterator
from typing import Any, Literal

from maskwright.guided.calls.syntax import to_json
from maskwright.guided.composites import TEXT_KEY
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.tools import ResponsesOffer, flat_name
from maskwright.server.reading import Items, LenientModel, Path, validate
from maskwright.templates.image_parts import ImagePart
from maskwright.templates.messages import MAX_MESSAGES

_TEXT_PARTS = ("input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text")


class _Item(LenientModel):
    """Clients send our own output back, with its ids and statuses and with fields that their SDK added."""


class _Message(_Item):
    role: Literal["user", "assistant", "system", "developer"]
    content: Any


class _Reasoning(_Item):
    content: Any = None
    summary: Any = None


class _Call(_Item):
    call_id: str
    name: str
    namespace: str | None = None


class _FunctionCall(_Call):
    arguments: str


class _CustomCall(_Call):
    input: str


class _CallOutput(_Item):
    call_id: str
    output: Any


class _SearchOutput(_Item):
    call_id: str = ""
    tools: Items[Json]


def loaded_tools(items: object) -> Iterator[tuple[Path, list[Json]]]:
    """The tools that each earlier tool search found, with their path."""
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict) and item.get("type") == "tool_search_output":
            yield ("input", index, "tools"), validate(item, _SearchOutput, ("input", index)).tools


def messages_of(items: object) -> list[Json]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if not isinstance(items, list) or not 0 < len(items) <= MAX_MESSAGES:
        raise ApiError(f"input must be a string, or a list of 1 to {MAX_MESSAGES:,} items", "input")
    turns: list[list[Json]] = []
    has_words = False
    for index, item in enumerate(items):
        message = _message(item, ("input", index))
        is_assistants = turns and turns[-1][0]["role"] == message["role"] == "assistant"
        if not is_assistants or (has_words and message.get("content")):
            turns.append([])
            has_words = False
        turns[-1].append(message)
        has_words |= bool(message.get("content"))
    return list(map(_joined, turns))


def _joined(turn: list[Json]) -> Json:
    """The assistant's reasoning, words and calls are items of their own here, and one message in a chat."""
    message = dict(turn[0])
    for field in ("reasoning", "content"):
        if len(turn) > 1 and (texts := [each[field] for each in turn if field in each]):
            message[field] = "".join(texts)
    if calls := [call for each in turn for call in each.get("tool_calls", ())]:
        message["tool_calls"] = calls
    return message


def _message(item: object, path: tuple[str, int]) -> Json:
    place = f"input[{path[1]}]"
    if not isinstance(item, dict):
        raise ApiError(f"{place} must be an object", place)
    match item.get("type") or "message":
        case "message":
            message = validate(item, _Message, path)
            read = _text if message.role == "assistant" else _content
            return {"role": message.role, "content": read(message.content, f"{place}.content")}
        case "reasoning":
            reasoning = validate(item, _Reasoning, path)
            field = "content" if reasoning.content else "summary"
            return {"role": "assistant", "reasoning": _text(getattr(reasoning, field) or "", f"{place}.{field}")}
        case "function_call":
            call = validate(item, _FunctionCall, path)
            return _calling(call.call_id, flat_name(call.name, call.namespace), call.arguments)
        case "custom_tool_call":
            custom = validate(item, _CustomCall, path)
            return _calling(custom.call_id, flat_name(custom.name, custom.namespace), {TEXT_KEY: custom.input})
        case "function_call_output" | "custom_tool_call_output":
            result = validate(item, _CallOutput, path)
            return _result(result.call_id, _content(result.output, f"{place}.output"))
        case "tool_search_output":
            found = validate(item, _SearchOutput, path)
            return _result(found.call_id, f"These tools can now be called: {', '.join(_names(found.tools)) or 'none'}")
        case str(kind) if kind.endswith("_call"):  # of a tool that is built in elsewhere, such as web_search or shell
            arguments = item.get("arguments") or item.get("action") or item.get("operation") or {}
            return _calling(item.get("call_id") or item.get("id") or "", kind.removesuffix("_call"), arguments)
        case str(kind) if kind.endswith("_call_output"):
            result = validate(item, _CallOutput, path)
            return _result(result.call_id, result.output if isinstance(result.output, str) else to_json(result.output))
        case other:
            advice = f"it is of the type {other!r}; send messages, reasoning, tool calls and their outputs"
            raise ApiError.unsupported(place, advice)


def _calling(call_id: object, name: str, arguments: object) -> Json:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


def _result(call_id: str, content: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def _names(tools: list[Json]) -> list[str]:
    offer = ResponsesOffer()
    offer.add(tools, ("input",))
    return list(offer.callees)


def _content(content: object, place: str) -> str | list[ImagePart | str]:
    """Text alone becomes one string. Images stay parts, for the runtime to read."""
    if not (isinstance(content, list) and any(map(_is_image, content))):
        return _text(content, place)
    places = (f"{place}[{index}]" for index in range(len(content)))
    return [_image(part, at) if _is_image(part) else _part(part, at) for part, at in zip(content, places, strict=True)]


def _is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "input_image"


def _image(part: Json, place: str) -> ImagePart:
    if part.get("file_id"):
        raise ApiError.unsupported(place, "no files are stored here: send the image as a data: URL in image_url")
    return ImagePart(part.get("image_url"), place)


def _text(content: object, place: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ApiError(f"{place} must be a string or a list of text parts", place)
    return "\n".join(_part(part, f"{place}[{index}]") for index, part in enumerate(content))


def _part(part: object, place: str) -> str:
    if not isinstance(part, dict) or "type" not in part:
        raise ApiError(f'{place} must be {{"type": "input_text", "text": ...}}', place)
    if part["type"] not in _TEXT_PARTS:
        raise ApiError.unsupported(place, f"it is of the type {part['type']!r}, and only text and images can be read")
    field = "refusal" if part["type"] == "refusal" else "text"
    if not isinstance(text := part.get(field), str):
        raise ApiError(f"{place}.{field} must be a string", f"{place}.{field}")
    return text
