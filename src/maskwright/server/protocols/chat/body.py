"""The body of a chat request."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import ConfigDict, Field

from maskwright.engine.request import MAX_LOGPROBS
from maskwright.runtime import Chat, Tools
from maskwright.server.errors import ApiError
from maskwright.server.protocols.body import TemplateFields
from maskwright.server.protocols.chat.tool_fields import ToolFields
from maskwright.server.protocols.choices.body import ChoicesBody


class ChatBody(ChoicesBody, ToolFields, TemplateFields):
    model_config = ConfigDict(extra="allow")
    wire_names: ClassVar[Mapping[str, str]] = {"prompt": "messages"}

    messages: list[Any]
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_LOGPROBS)

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs

    def _prompts(self) -> list[Chat]:
        return [self.chat(self.messages)]

    def _tools(self) -> Tools | None:
        return self.offered_tools(self.offer)

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs: true", "top_logprobs")
        return super()._sampling(is_guided) | {"logprobs": self.top_logprobs if self.logprobs else None}
