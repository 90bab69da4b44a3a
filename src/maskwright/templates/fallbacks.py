"""Plain-text rendering of tools, tool calls and documents, for chat templates that do not support them."""

from collections.abc import Mapping, Sequence
from typing import Any

from maskwright.guided.calls.syntax import NAME, CallSyntax, to_json
from maskwright.templates.image_parts import IMAGE_MARK
from maskwright.templates.messages import Conversation
from maskwright.templates.tools import Tools

_MAX_REPEATED_CHARS = 500
_HEAD, _CLOSING = f'<tool_call>\n{{"name": "{NAME}", "arguments": ', "}\n</tool_call>"
CALL_SYNTAX = CallSyntax.inline(_HEAD, f"{_CLOSING}\n{_HEAD}", _CLOSING, "<tool_call>")
"""The Hermes format, the most common one in models' training data."""


def describe_tools(definitions: Sequence[Mapping[str, Any]], tools: Tools, syntax: CallSyntax) -> str:
    pairs = zip(definitions, tools.offered, strict=True)
    listed = "\n".join(to_json(each["function"]) for each, tool in pairs if tools.named in (None, tool.name))
    when = "Answer by calling a tool." if tools.must_call else "If a tool helps with the request, call it."
    example = syntax.write([("tool_name", {"parameter": "value"})])
    return f"You have these tools:\n{listed}\n\n{when} Write a call like this:\n{example}"


def describe_answer(answer: str) -> str:
    return f"When you need no more tools, reply with only {answer}"


def describe_documents(documents: Sequence[Mapping[str, str]]) -> str:
    listed = ("\n".join(f"{key}: {value}" for key, value in document.items()) for document in documents)
    return "\n\n".join(["Use these documents:", *(f"<document>\n{each}\n</document>" for each in listed)])


def ask_for_answer(conversation: Conversation, answer: str) -> Conversation:
    """Asks for an answer after a final tool result. Without that, SmolLM2 135M and 360M repeat the call for ever.

    Where the answer is JSON, as a call is, the 360M model also needs to hear the question again.
    """
    *earlier, last = conversation
    if last["role"] != "tool":
        return conversation
    request = "If that is enough, answer my question in plain words."
    if answer:
        question = next((message["content"] for message in reversed(earlier) if message["role"] == "user"), "")
        is_short = 0 < len(question) <= _MAX_REPEATED_CHARS and IMAGE_MARK not in question
        reminder = f"My question was: {question}\nIf you can answer it" if is_short else "If you can answer my question"
        request = f"\n{reminder} now, reply with only {answer}"
    return [*earlier, {**last, "content": f"{last['content']}\n{request}"}]


def result_as_text(tool: str | None, result: str) -> str:
    return f"{tool or 'The tool'} returned: {result}"


def spell_out_calls(conversation: Conversation, syntax: CallSyntax) -> Conversation:
    """Rewrites calls as assistant text, and results as user text without tags, which a small model would echo."""
    spelt: Conversation = []
    names = {str(call["id"]): call["function"]["name"] for each in conversation for call in each.get("tool_calls", ())}
    for previous, message in zip([{}, *conversation], conversation, strict=False):
        role, texts = message["role"], [message["content"]]
        if role == "tool":
            role, texts = "user", [result_as_text(names.get(str(message.get("tool_call_id"))), message["content"])]
            if previous.get("role") == "tool":
                texts = spelt.pop()["content"] + texts
        elif calls := [call["function"] for call in message.get("tool_calls", ())]:
            texts.append(syntax.write((call["name"], call["arguments"]) for call in calls))
        kept = {key: value for key, value in message.items() if key not in ("tool_calls", "tool_call_id")}
        spelt.append({**kept, "role": role, "content": texts})
    return [{**message, "content": "\n".join(filter(None, message["content"]))} for message in spelt]
