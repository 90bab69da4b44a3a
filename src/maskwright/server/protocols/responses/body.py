"""The body of a request for a response."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from maskwright.engine.request import MAX_LOGPROBS
from maskwright.runtime import Chat, Tools
from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.body import Body, TemplateFields
from maskwright.server.protocols.constraint_fields import ANY_OBJECT, Spelling
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.responses.conversation import loaded_tools, messages_of
from maskwright.server.protocols.responses.tools import ResponsesOffer
from maskwright.server.protocols.unsupported import refuse_unsupported
from maskwright.server.reading import Entries, Items, LenientModel, StrictModel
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
_FUNCTION = {"type": "function", "description": None, "parameters": None, "strict": None}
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
    """`verbosity` is a hint that open models do not take, so it changes nothing."""

    format: Format | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class ReasoningOptions(LenientModel):
    """The reasoning is returned whole, so a wish for a summary changes nothing."""

    effort: Effort | None = None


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
    """An input that is too long is refused either way, never cut."""

    @property
    def wants_logprobs(self) -> bool:
        return "message.output_text.logprobs" in self.include or bool(self.top_logprobs)

    def echoed(self) -> Json:
        """The fields that a response repeats of its request."""
        return {
            **self.model_dump(include=_ECHOED),
            "text": {"format": self.text.format.shown() if self.text.format else {"type": "text"}},
            "tools": [_FUNCTION | tool if tool.get("type", "function") == "function" else tool for tool in self.tools],
            "store": False,
        }

    @cached_property
    def offer(self) -> ResponsesOffer:
        offer = ResponsesOffer()
        offer.add(self.tools, ("tools",))
        for path, tools in loaded_tools(self.input):
            offer.add(tools, path, is_loaded=True)
        return offer

    def _refuse_unsupported(self) -> None:
        unknown = self.model_extra or {}
        for name, value in unknown.items():
            if name in _REFUSED and (value != 1 if name == "n" else value):
                raise ApiError.unsupported(name, _REFUSED[name])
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
        return self.offer.choose(self.tool_choice, self.parallel_tool_calls)
