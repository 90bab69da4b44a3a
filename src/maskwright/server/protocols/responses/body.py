"""The body of a request for a response, and the chat that it stands for."""

import re
from typing import Any, Literal

from pydantic import ConfigDict, Field

from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.conversation import messages_of
from maskwright.server.reading import Entries, Items, StrictModel, place_of, validate
from maskwright.templates.tools import MAX_TOOLS

_STATELESS = "this server stores nothing, so send the whole conversation as input"
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "context_management": _STATELESS,
    "background": "this server stores nothing, so wait for the response or stream it",
    "prompt": "this server stores no prompts, so send instructions and input",
    "moderation": "",
    # Fields of a chat, which have another name here or no place in a response.
    "messages": "use input",
    "response_format": "use text.format",
    "max_tokens": "use max_output_tokens",
    "max_completion_tokens": "use max_output_tokens",
    "reasoning_effort": "use reasoning.effort",
    "logprobs": 'use include: ["message.output_text.logprobs"]',
    "n": "a response has one choice",
    "return_token_ids": "use /v1/chat/completions",
    "return_token_pieces": "use /v1/chat/completions",
}
_OWN_NAMES = {
    r"messages(\[\S*)?": "input",
    r"response_format\.json_schema\.schema": "text.format.schema",
    r"response_format": "text.format",
    r"max_(completion_)?tokens": "max_output_tokens",
}


class Format(StrictModel):
    type: Literal["text", "json_object", "json_schema"]
    schema_: Any = Field(None, alias="schema")
    name: str = "response"
    description: str | None = None
    strict: bool | None = None

    def as_chat(self) -> Json:
        if (self.type == "json_schema") != (self.schema_ is not None):
            raise ApiError("text.format.schema and the type 'json_schema' need each other", "text.format.schema")
        return {"type": self.type} | ({} if self.schema_ is None else {"json_schema": {"schema": self.schema_}})

    def shown(self) -> Json:
        return self.model_dump(by_alias=True, include=None if self.type == "json_schema" else {"type"})


class TextOptions(StrictModel):
    format: Format | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class ReasoningOptions(StrictModel):
    """The reasoning is returned whole, so a wish for a summary changes nothing."""

    model_config = ConfigDict(extra="ignore")

    effort: Effort | None = None


class Function(StrictModel):
    """Its arguments are always constrained, so `strict` changes nothing."""

    model_config = ConfigDict(extra="ignore")

    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    @classmethod
    def read(cls, tool: Json, *path: str | int) -> "Function":
        if tool.get("type", "function") != "function":
            raise ApiError.unsupported(place_of(path), f"only functions are, not the type {tool['type']!r}")
        return validate(tool, cls, path)

    def as_chat(self) -> Json:
        return {"type": "function", "function": self.model_dump(exclude={"type", "strict"}, exclude_none=True)}


class AllowedTools(StrictModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Items[Json] = Field(max_length=MAX_TOOLS)


class ResponsesBody(StrictModel):
    """The fields that it does not declare go to the chat as they are: sampling, `guided_*` and the like."""

    model_config = ConfigDict(extra="allow")

    input: Any
    instructions: str | None = None
    text: TextOptions = TextOptions()
    tools: Items[Json] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: ReasoningOptions = ReasoningOptions()
    max_output_tokens: int | None = Field(None, ge=1)
    include: Items[str] = Field(default_factory=list)
    metadata: Entries[str] = Field(default_factory=dict)
    truncation: Literal["auto", "disabled"] = "disabled"
    stream: bool = False

    def as_chat(self) -> Json:
        self._refuse_unsupported()
        instructions = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return {
            **(self.model_extra or {}),
            **self._tool_fields(),
            "messages": instructions + messages_of(self.input),
            "response_format": self.text.format and self.text.format.as_chat(),
            "reasoning_effort": self.reasoning.effort,
            "max_completion_tokens": self.max_output_tokens,
            "logprobs": self._wants_logprobs(),
            "return_token_pieces": self._wants_logprobs(),  # they tell the answer's tokens from the reasoning's
            "stream": self.stream,
            "stream_options": {"include_usage": True} if self.stream else None,
        }

    def settings(self) -> Json:
        """What a response repeats of its request."""
        return {
            **self.model_dump(exclude={"input", "include", "stream", "text", *(self.model_extra or ())}),
            **{name: (self.model_extra or {}).get(name) for name in ("temperature", "top_p", "top_logprobs")},
            "text": {"format": self.text.format.shown() if self.text.format else {"type": "text"}},
            "tools": [function.model_dump() for function in self._functions()],
            "store": False,
        }

    def _refuse_unsupported(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if name in _REFUSED and value and (name, value) != ("n", 1):
                raise ApiError.unsupported(name, _REFUSED[name])
        if self.truncation != "disabled":
            raise ApiError.unsupported("truncation", "an input that is too long is refused, never cut")
        if self.text.verbosity not in (None, "medium"):
            raise ApiError.unsupported("text.verbosity", "say in the instructions how long the answer should be")
        if self.tools and self._wants_logprobs():
            raise ApiError.unsupported("include", "for logprobs beside tools, use /v1/chat/completions")

    def _wants_logprobs(self) -> bool:
        return "message.output_text.logprobs" in self.include or bool((self.model_extra or {}).get("top_logprobs"))

    def _functions(self) -> list[Function]:
        return [Function.read(tool, "tools", index) for index, tool in enumerate(self.tools)]

    def _tool_fields(self) -> Json:
        functions, choice = self._functions(), self.tool_choice
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = validate(choice, AllowedTools, ("tool_choice",))
            names = {Function.read(tool, "tool_choice", "tools", at).name for at, tool in enumerate(allowed.tools)}
            if not names or not names <= {function.name for function in functions}:
                raise ApiError("tool_choice.tools must name one or more of the tools", "tool_choice.tools")
            functions, choice = [function for function in functions if function.name in names], allowed.mode
        elif isinstance(choice, dict):
            choice = {"type": "function", "function": {"name": Function.read(choice, "tool_choice").name}}
        tools = [function.as_chat() for function in functions]
        return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": self.parallel_tool_calls}


def in_own_terms(error: ApiError) -> ApiError:
    """The chat's `error`, with its fields named as the client wrote them."""
    message, param = str(error), error.param
    for theirs, ours in _OWN_NAMES.items():
        message, param = re.sub(f"^{theirs}", ours, message), param and re.sub(f"^{theirs}", ours, param)
    return ApiError(message, param, error.code, error.status)
