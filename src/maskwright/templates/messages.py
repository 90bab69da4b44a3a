"""Validates client messages and normalises them to the form that chat templates expect."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from maskwright.templates.errors import PromptError

Message = Mapping[str, Any]
Conversation = list[dict[str, Any]]

MAX_MESSAGES = 16_384
"""Limits messages per conversation, and tool calls per message. Each takes tens of microseconds to render."""

_TEXT_OF_PART = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def normalize(messages: object) -> Conversation:
    """Flattens content to a string, parses tool-call arguments, and maps the `developer` role to `system`."""
    if not isinstance(messages, list | tuple) or not 0 < len(messages) <= MAX_MESSAGES:
        raise PromptError(f"messages must be a list of at least one message, and at most {MAX_MESSAGES:,}", "messages")
    return [_message(message, f"messages[{index}]") for index, message in enumerate(messages)]


def with_instructions(conversation: Conversation, instructions: Sequence[str]) -> Conversation:
    """Appends `instructions` to the leading system message, creating one if needed."""
    if not instructions:
        return conversation
    first, *rest = conversation
    if first["role"] != "system":
        return [{"role": "system", "content": _paragraphs(*instructions)}, *conversation]
    return [{**first, "content": _paragraphs(first["content"], *instructions)}, *rest]


def alternating(conversation: Conversation, keeps_system: bool) -> Conversation:
    """Merges consecutive messages of one role, for templates that require alternating roles.

    System messages become user messages, except leading ones if `keeps_system` is set.
    """
    turns: Conversation = []
    for message in conversation:
        is_leading = keeps_system and all(turn["role"] == "system" for turn in turns[-1:])
        role = "user" if message["role"] == "system" and not is_leading else message["role"]
        texts = []
        if turns and turns[-1]["role"] == role != "tool" and "tool_calls" not in turns[-1]:
            texts = turns.pop()["content"]
        texts.append(message["content"])
        turns.append({**message, "role": role, "content": texts})
    return [{**turn, "content": _paragraphs(*turn["content"])} for turn in turns]


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _message(message: object, place: str) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise PromptError(f"{place} must be an object with a role and content", place)
    role = message.get("role")
    if not isinstance(role, str) or not role:
        raise PromptError(f"{place}.role must be a string such as 'user'", f"{place}.role")
    for field in ("function_call", "audio"):
        if message.get(field):  # most templates would silently drop it
            raise PromptError(f"{place}.{field} is not supported", f"{place}.{field}")
    kept = {key: value for key, value in message.items() if value not in (None, [])}
    content = message.get("content")
    if content is None and role in ("assistant", "tool"):
        content = kept.get("refusal", "")
    if "reasoning" in kept:
        kept.setdefault("reasoning_content", kept["reasoning"])
    if "tool_calls" in kept:
        if role != "assistant" or not isinstance(kept["tool_calls"], list | tuple):
            raise PromptError(f"{place}.tool_calls must be a list, in an assistant's message", f"{place}.tool_calls")
        if len(kept["tool_calls"]) > MAX_MESSAGES:
            raise PromptError(f"{place}.tool_calls may hold at most {MAX_MESSAGES:,} calls", f"{place}.tool_calls")
        calls = enumerate(kept["tool_calls"])
        kept["tool_calls"] = [_call(call, f"{place}.tool_calls[{index}]") for index, call in calls]
    return {**kept, "role": "system" if role == "developer" else role, "content": _text(content, f"{place}.content")}


def _call(call: object, place: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, Mapping) else None
    if not (isinstance(call, Mapping) and isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise PromptError(f"{place} must hold a function with a name and arguments", place)
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # a client may send back a truncated call
            arguments = json.loads(arguments)
    return {"id": call.get("id"), "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _text(content: object, place: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise PromptError(f"{place} must be a string or a list of text parts", place)
    return "\n".join(_part(part, f"{place}[{index}]") for index, part in enumerate(content))


def _part(part: object, place: str) -> str:
    text = part.get(_TEXT_OF_PART.get(str(part.get("type")))) if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise PromptError(f'{place} must be {{"type": "text", "text": ...}}: only text and images are supported', place)
    return text
