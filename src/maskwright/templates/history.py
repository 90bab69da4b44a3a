"""Adapts earlier tool calls and results to a chat template that supports tools."""

import hashlib
from collections.abc import Iterator
from typing import Any

from maskwright.templates.capabilities import TemplateCapabilities
from maskwright.templates.messages import Conversation


def fit_calls(conversation: Conversation, capabilities: TemplateCapabilities) -> Conversation:
    return list(_messages(conversation, capabilities))


def _messages(conversation: Conversation, capabilities: TemplateCapabilities) -> Iterator[dict[str, Any]]:
    def fitted(call_id: object) -> object:
        # The templates that render call ids are Mistral's, which require nine alphanumeric characters.
        return hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9] if capabilities.shows_call_ids else call_id

    takes_several = capabilities.calls is not None and capabilities.calls.between is not None
    names: dict[str, str] = {}
    for message in conversation:
        if message["role"] == "tool":
            call_id = message.get("tool_call_id")
            yield {"name": names.get(str(call_id), ""), **message, "tool_call_id": fitted(call_id)}
        elif "tool_calls" in message:
            names |= {str(call["id"]): call["function"]["name"] for call in message["tool_calls"]}
            calls = [{**call, "id": fitted(call["id"])} for call in message["tool_calls"]]
            for index, some in enumerate([calls] if takes_several else [[call] for call in calls]):
                yield {**message, "content": "" if index else message["content"], "tool_calls": some}
        else:
            yield message
