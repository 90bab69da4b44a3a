"""The body of a request for a message."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from maskwright.runtime import Chat, Reasoning, Tool, Tools
from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.body import Body, TemplateFields
from maskwright.server.protocols.constraint_fields import Spelling
from maskwright.server.protocols.formatter import Json
from maskwright.server.protocols.messages.conversation import messages_of
from maskwright.server.protocols.tool_choice import refuse_hosted
from maskwright.server.protocols.unsupported import refuse_unsupported
from maskwright.server.reading import Items, LenientModel, StrictModel, validate
from maskwright.templates.messages import MAX_MESSAGES, Message
from maskwright.templates.tools import MAX_TOOLS

_REFUSED = {
    "mcp_servers": "this server runs no tools, so connect to them in the client",
    "container": "this server runs no code",
    "response_format": "use output_config.format",
    "reasoning_effort": "use thinking and output_config.effort",
}


class OutputFormat(StrictModel):
    type: Literal["json_schema"]
    schema_: Json = Field(alias="schema")


class OutputConfig(LenientModel):
    format: OutputFormat | None = None
    effort: Effort | None = None


class ThinkingConfig(LenientModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, ge=0)
    display: str | None = None


class ToolChoice(StrictModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class _Tool(LenientModel):
    name: str
    description: str | None = None
    input_schema: Json


class CountTokensBody(Body, TemplateFields):
    model_config = ConfigDict(extra="allow")
    wire_names: ClassVar[Mapping[str, str]] = {"prompt": "messages", "stop": "stop_sequences"}

    messages: Items[Json] = Field(min_length=1, max_length=MAX_MESSAGES)
    system: Any = None
    stop_sequences: Items[str] | None = None
    tools: Items[Json] = Field(default_factory=list, max_length=MAX_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    thinking: ThinkingConfig | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: OutputFormat | None = None
    """The beta's name for `output_config.format`."""

    @property
    def _thinks(self) -> bool:
        return self.thinking is not None and self.thinking.type != "disabled"

    def _refuse_unsupported(self) -> None:
        unknown = self.model_extra or {}
        for name in filter(unknown.get, _REFUSED):
            raise ApiError.unsupported(name, _REFUSED[name])
        refuse_unsupported(unknown)

    def chat(self, messages: Sequence[Message]) -> Chat:
        chat = super().chat(messages)
        return replace(chat, variables={"enable_thinking": True, **(chat.variables or {})}) if self._thinks else chat

    def _prompts(self) -> list[Chat]:
        """A last message of the assistant's is a prefill, which the reply continues."""
        *earlier, last = messages = messages_of(self.system, self.messages)
        if last["role"] != "assistant" or last["tool_calls"]:
            return [self.chat(messages)]
        return [
            replace(self.chat(messages), continue_final_message=True) if any(last["content"]) else self.chat(earlier)
        ]

    def _format_spellings(self) -> Iterable[Spelling]:
        formats = {"output_config.format.schema": self.output_config.format, "output_format.schema": self.output_format}
        return [Spelling(param, "json", each.schema_) for param, each in formats.items() if each]

    def _reasoning_effort(self) -> Effort | None:
        """As at Anthropic, a model thinks only when asked to."""
        asks_template = bool(self.chat_template_kwargs) or self.thinking_token_budget is not None
        is_on = self._thinks if self.thinking else asks_template
        return self.output_config.effort if is_on else "none"

    def _reasoning(self) -> Reasoning:
        reasoning, thinking = super()._reasoning(), self.thinking
        if thinking is None or not self._thinks:
            return reasoning
        budget = reasoning.budget if thinking.budget_tokens is None else thinking.budget_tokens
        return Reasoning(reasoning.effort, budget, reasoning.include and thinking.display != "omitted")

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        return super()._sampling(is_guided) | ({"stop": self.stop_sequences} if self.stop_sequences else {})

    def _tools(self) -> Tools | None:
        offer, choice = self.offer, self.tool_choice
        for index, each in enumerate(self.tools):
            with offer.reading(each.get("name", each.get("type"))):
                if each.get("type") not in (None, "custom"):
                    raise refuse_hosted(each["type"], f"tools[{index}]")
                tool = validate(each, _Tool, ("tools", index))
                offer.tools.append(Tool(tool.name, tool.description, tool.input_schema))
        parallel = not choice.disable_parallel_tool_use
        if choice.type != "tool":
            return offer.by_mode("required" if choice.type == "any" else choice.type, parallel)
        if choice.name is None:
            raise ApiError("tool_choice.name is required with the type 'tool'", "tool_choice.name")
        return offer.by_name(choice.name, parallel)


class MessagesBody(CountTokensBody):
    max_tokens: int
