"""Detects what a chat template supports by rendering sample conversations."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from maskwright.guided.calls import CallSyntax
from maskwright.templates.messages import Conversation
from maskwright.templates.tools import Tool

MARK = "Maskwright0reply"  # plain enough to pass through any template's filters unchanged

_QUESTION = {"role": "user", "content": "Hi"}
_NAME, _ID = "maskwright0tool", "mask0call"
_ARGUMENTS = {"city": "Oslo"}
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}, "required": []}
_TOOLS = [Tool(_NAME, "Maskwright0purpose", _PARAMETERS).definition()]
_SPELT_ARGUMENTS = r'\{"city": ?"Oslo"\}'
_SPELT_ID = re.compile(rf',\s*"id":\s*"{_ID}"|\[CALL_ID\]{_ID}')  # the server generates call ids
_THINK_BLOCK = re.compile("</?think>")
_TAG = re.compile(r"<[^<>\s]+>|\[[A-Z_]+\]")


@dataclass(frozen=True)
class TemplateCapabilities:
    has_system: bool = False
    has_documents: bool = False
    calls: CallSyntax | None = None
    """None unless the template renders tools and tool results, and writes a call as a name followed by JSON."""
    calls_need_tools: bool = False
    """Whether the template omits earlier calls when the request has no tools."""
    shows_call_ids: bool = False


def probe_capabilities(render: Callable[..., str], added_tokens: Collection[str]) -> TemplateCapabilities:
    """`render` takes a conversation and the keywords of `apply_chat_template`."""

    def sample(conversation: Conversation, **options: Any) -> str:
        try:
            return render(conversation, **options)
        except Exception:  # a template can raise any exception
            return ""

    result = {"role": "tool", "tool_call_id": _ID, "name": _NAME, "content": MARK}
    history = [_QUESTION, _calling(1), result]
    with_tools, without = sample(history, tools=_TOOLS), sample(history)
    knows_tools = MARK in with_tools and "Maskwright0purpose" in with_tools
    return TemplateCapabilities(
        has_system=MARK in sample([{"role": "system", "content": MARK}, _QUESTION]),
        has_documents=MARK in sample([_QUESTION], documents=[{"title": "A", "text": MARK}]),
        calls=_call_syntax(sample, added_tokens) if knows_tools else None,
        calls_need_tools=not (MARK in without and re.search(_SPELT_ARGUMENTS, without)),
        shows_call_ids=_ID in with_tools,
    )


def _calling(times: int) -> dict[str, Any]:
    call = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
    return {"role": "assistant", "content": "", "tool_calls": [call] * times}


def _call_syntax(sample: Callable[..., str], added_tokens: Collection[str]) -> CallSyntax | None:
    before, _, after = sample([_QUESTION, {"role": "assistant", "content": MARK}], tools=_TOOLS).partition(MARK)

    def around(times: int) -> list[str]:
        """Renders `times` calls, and returns the markup before, between and after their names and arguments."""
        text = sample([_QUESTION, _calling(times)], tools=_TOOLS)
        start, end = _shared(text, before), len(text) - _shared(text[::-1], after[::-1])
        if _THINK_BLOCK.sub("", before[start:] + after[: len(after) - (len(text) - end)]).strip():
            return []  # a call is not a normal assistant turn: its header or terminator differs
        turn = _SPELT_ID.sub("", text[start:end]).rpartition("</think>")[2].strip()
        call = f"{_NAME}(.+?){_SPELT_ARGUMENTS}"
        found = re.fullmatch("(.+?)" + "(.+?)".join([call] * times) + "(.*)", turn, re.DOTALL)
        return list(found.groups()) if found and _ID not in turn and turn.count(_NAME) == times else []

    if not (one := around(1)):
        return None
    opening, middle, closing = one
    two = around(2)
    between = two[2] if two and [two[0], two[1], two[3], two[4]] == [opening, middle, middle, closing] else None
    tag = _TAG.match(opening)
    markers = [token for token in added_tokens if opening.startswith(token)]
    return CallSyntax(opening, middle, between, closing, max(markers, key=len, default=tag[0] if tag else ""))


def _shared(one: str, other: str) -> int:
    """Returns the length of the common prefix."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))
