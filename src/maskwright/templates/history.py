"""Rewrites a conversation for a template that would refuse it, or drop a part of it."""

import hashlib
from collections.abc import Iterator
from itertools import cycle
from typing import Any

from maskwright.guided.calls.syntax import CallSyntax
from maskwright.templates.fallbacks import result_as_text
from maskwright.templates.messages import Conversation, alternating

_OPENER = {"role": "user", "content": "Continue."}
_ACKNOWLEDGEMENT = {"role": "assistant", "content": "Noted."}


def is_plain(conversation: Conversation) -> bool:
    """Whether it is one that every template takes: perhaps a system message, and then user and assistant in turn."""
    turns = zip(conversation[conversation[0]["role"] == "system" :], cycle(("user", "assistant")))
    return all(message["role"] == role and "tool_calls" not in message for message, role in turns)


def with_marks(conversation: Conversation) -> tuple[Conversation, set[str]]:
    """Replaces each text that must reach the model by a mark, which no template alters. Returns the marks too.

    Content beside calls is not marked, since some formats have no place for it.
    """
    marked, marks = [], set()
    for index, message in enumerate(conversation):
        mark = f"Maskwright0mark{index}x"
        if "tool_calls" in message:
            first, *others = message["tool_calls"]
            arguments = {"key": mark} if isinstance(first["function"]["arguments"], dict) else mark
            first = {**first, "function": {**first["function"], "arguments": arguments}}
            marked.append({**message, "tool_calls": [first, *others]})
        else:
            marked.append({**message, "content": mark if message["content"] else ""})
        if message["content"] or "tool_calls" in message:
            marks.add(mark)
    return marked, marks


def in_strict_order(conversation: Conversation, keeps_system: bool) -> Conversation:
    """Makes the user speak first, the roles alternate, and each result follow a call and precede an assistant."""
    turns: Conversation = []
    for message in conversation:
        last = turns[-1] if turns else {"role": "system"}
        if message["role"] == "tool" and last["role"] != "tool" and "tool_calls" not in last:
            message = {"role": "user", "content": result_as_text(message.get("name"), message["content"])}
        if message["role"] in ("user", "system") and last["role"] == "tool":
            turns.append(_ACKNOWLEDGEMENT)
        turns.append(message)
    turns = alternating(turns, keeps_system)
    first = int(turns[0]["role"] == "system")
    if all(turn["role"] != "user" for turn in turns[first : first + 1]):
        turns.insert(first, _OPENER)
    return turns


def fit_calls(conversation: Conversation, syntax: CallSyntax, shows_ids: bool) -> Conversation:
    """Gives earlier calls and results the names, ids and grouping that a template with tools expects."""

    def fitted(call_id: object) -> object:
        # Mistral's templates require nine alphanumeric characters.
        return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9] if shows_ids else call_id

    def messages() -> Iterator[dict[str, Any]]:
        names: dict[str, str] = {}
        for message in conversation:
            if message["role"] == "tool":
                call_id = message.get("tool_call_id")
                yield {"name": names.get(str(call_id), ""), **message, "tool_call_id": fitted(call_id)}
            elif "tool_calls" in message:
                names |= {str(call["id"]): call["function"]["name"] for call in message["tool_calls"]}
                calls = [{**call, "id": fitted(call["id"])} for call in message["tool_calls"]]
                for index, some in enumerate([calls] if syntax.next_head else [[call] for call in calls]):
                    yield {**message, "content": "" if index else message["content"], "tool_calls": some}
            else:
                yield message

    return list(messages())


def with_object_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Wraps arguments that are no object, such as those of a call that was cut, for formats that write pairs."""

    def wrapped(function: dict[str, Any]) -> dict[str, Any]:
        arguments = function["arguments"]
        return function if isinstance(arguments, dict) else {**function, "arguments": {"arguments": arguments}}

    calls = [{**call, "function": wrapped(call["function"])} for call in message.get("tool_calls", ())]
    return {**message, "tool_calls": calls} if calls else message
