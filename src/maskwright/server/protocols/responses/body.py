"""The body of a request for a response."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from maskwright.engine.request import MAX_LOGPROBS
from maskwright.runtime import Chat, Tool, Tools
from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.body import Body, TemplateFields
from maskwright.server.protocols.constraint_fields import ANY_OBJECT, Spelling
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.conversation import messages_of
from maskwright.server.protocols.tool_choice import by_mode, by_name, only
from maskwright.server.protocols.unsupported import refuse_unsupported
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
_ECHOED = {
    *("instructions", "tool_choice", "parallel_tool_calls", "reasoning", "max_output_tokens", "metadata"),
    *("truncation", "temperature", "top_p", "top_logprobs"),
}


class Format(StrictModel):
    type: Literal["text", "json_object", "json_schema"]
    schema_: Any = Field(None, alias="schema")
    name: str = "response"
    description: str | None = None
    strict: bool | None = None

    def spellings(self) -> Iterator[Spelling]:
        if (self.type == "json_schema") != (self.schema_ is not None):
            raise ApiError("text.format.schema and the type 'json_schema' need each other", "text.format.schema")
        if self.type == "json_schema":
            yield Spelling("text.format.schema", "json", self.schema_)
        elif self.type == "json_object":
            yield Spelling("text.format", "json", ANY_OBJECT)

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


class AllowedTools(StrictModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Items[Json] = Field(max_length=MAX_TOOLS)


class ResponsesBody(Body, TemplateFields):
    model_config = ConfigDict(extra="allow")
    wire_names: ClassVar[Mapping[str, str]] = {"prompt": "input", "messages": "input"}

    input: Any
    instructions: str | None = None
    text: TextOptions = TextOptions()
    tools: Items[Json] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: ReasoningOptions = ReasoningOptions()
    max_output_tokens: int | None = Field(None, ge=1)
    include: Items[str] = Field(default_factory=list)
    top_logprobs: int | None = Field(None, ge=0, le=MAX_LOGPROBS)
    metadata: Entries[str] = Field(default_factory=dict)
    truncation: Literal["auto", "disabled"] = "disabled"

    @property
    def wants_logprobs(self) -> bool:
        return "message.output_text.logprobs" in self.include or bool(self.top_logprobs)

    def echoed(self) -> Json:
        """The fields that a response repeats of its request."""
        return {
            **self.model_dump(include=_ECHOED),
            "text": {"format": self.text.format.shown() if self.text.format else {"type": "text"}},
            "tools": [function.model_dump() for function in self._functions],
            "store": False,
        }

    @cached_property
    def _functions(self) -> list[Function]:
        return [Function.read(tool, "tools", index) for index, tool in enumerate(self.tools)]

    def _refuse_unsupported(self) -> None:
        unknown = self.model_extra or {}
        for name, value in unknown.items():
            if name in _REFUSED and (value != 1 if name == "n" else value):
                raise ApiError.unsupported(name, _REFUSED[name])
        if self.truncation != "disabled":
            raise ApiError.unsupported("truncation", "an input that is too long is refused, never cut")
        if self.text.verbosity not in (None, "medium"):
            raise ApiError.unsupported("text.verbosity", "say in the instructions how long the answer should be")
        if self.tools and self.wants_logprobs:
            raise ApiError.unsupported("include", "for logprobs beside tools, use /v1/chat/completions")
        refuse_unsupported({name: value for name, value in unknown.items() if name not in _REFUSED})

    def _prompts(self) -> list[Chat]:
        instructions = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return [self.chat(instructions + messages_of(self.input))]

    def _format_spellings(self) -> Iterable[Spelling]:
        return self.text.format.spellings() if self.text.format else ()

    def _reasoning_effort(self) -> Effort | None:
        return self.reasoning.effort

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        logprobs = (self.top_logprobs or 0) if self.wants_logprobs else None
        return super()._sampling(is_guided) | {"max_tokens": self.max_output_tokens, "logprobs": logprobs}

    def _tools(self) -> Tools | None:
        tools = [Tool(each.name, each.description, each.parameters) for each in self._functions]
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        if not isinstance(choice, dict):
            return by_mode(tools, choice, parallel)
        if choice.get("type") != "allowed_tools":
            return by_name(tools, Function.read(choice, "tool_choice").name, parallel)
        allowed = validate(choice, AllowedTools, ("tool_choice",))
        names = {Function.read(tool, "tool_choice", "tools", at).name for at, tool in enumerate(allowed.tools)}
        if not names or not names <= {tool.name for tool in tools}:
            raise ApiError("tool_choice.tools must name one or more of the tools", "tool_choice.tools")
        return by_mode(only(tools, names), allowed.mode, parallel)
