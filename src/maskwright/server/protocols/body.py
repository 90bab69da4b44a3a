"""The bodies of chat and text completion requests, and the tasks that they stand for."""

import re
from dataclasses import fields
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from maskwright.engine import SamplingParams
from maskwright.engine.request import MAX_LOGPROBS
from maskwright.runtime import Chat, GuidedOptions, Reasoning, Task, Text, Tools
from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.chat.tool_fields import ToolFields
from maskwright.server.protocols.constraint_fields import ConstraintFields
from maskwright.server.protocols.unsupported import refuse_unsupported
from maskwright.server.reading import Entries, Items, StrictModel
from maskwright.templates.messages import MAX_MESSAGES

MAX_SEQUENCES = 2048
"""Prompts times `n`, in one request."""
MAX_BIASES = 300_000
"""Sequences times the entries of `logit_bias`, which each step applies. One sequence may bias a whole vocabulary."""

_COMPLETION_TOKENS = 16  # OpenAI's default for a text completion
_SAMPLING_FIELDS = {field.name for field in fields(SamplingParams)}


class StreamOptions(StrictModel):
    model_config = ConfigDict(extra="ignore")

    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class Body(ConstraintFields):
    """What both routes take. A sampling field has the name that it has in `SamplingParams`, which checks its range."""

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    n: int = 1
    max_tokens: int | None = None
    max_completion_tokens: int | None = Field(None, ge=1)
    min_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Entries[float] = Field(default_factory=dict)
    stop: Items[str] | None = None
    stop_token_ids: Items[int] | None = None
    ignore_eos: bool | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None
    cache_salt: str | None = Field(None, max_length=1024)
    reasoning_effort: Effort | None = None
    thinking_token_budget: int | None = Field(None, ge=-1)
    include_reasoning: bool = True
    return_token_ids: bool = False
    return_token_pieces: bool = False

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def tasks(self, defaults: GuidedOptions) -> tuple[str, list[Task]]:
        """The field that holds the constraint, and a task for each prompt."""
        refuse_unsupported(self.model_extra or {})
        if self.stream_options and not self.stream:
            raise ApiError("stream_options needs stream: true", "stream_options")
        prompts = self._prompts()
        if len(prompts) > 1 and len(prompts) * max(self.n, 1) > MAX_SEQUENCES:
            raise ApiError(f"the number of prompts times n must be at most {MAX_SEQUENCES}", "prompt")
        if len(prompts) * len(self.logit_bias) * max(self.n, 1) > MAX_BIASES:
            raise ApiError(f"prompts times n times the size of logit_bias must be at most {MAX_BIASES:,}", "logit_bias")
        options = self.options(defaults)
        param, constraint = self.constraint(options)
        sampling = self._sampling(is_guided=constraint is not None)
        budget = None if self.thinking_token_budget == -1 else self.thinking_token_budget
        reasoning = Reasoning(self.reasoning_effort, budget, self.include_reasoning)
        settings = (self.guided_decoding_backend, self.cache_salt, self._tools(), reasoning)
        return param, [Task(prompt, constraint, sampling, options, *settings) for prompt in prompts]

    def _tools(self) -> Tools | None:
        return None

    def _prompts(self) -> list[Text] | list[Chat]:
        raise NotImplementedError

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        sampling = self.model_dump(include=_SAMPLING_FIELDS, exclude_none=True)
        if self.max_completion_tokens is not None:
            sampling["max_tokens"] = self.max_completion_tokens
        if not all(re.fullmatch("[0-9]{1,9}", token) for token in self.logit_bias):
            raise ApiError("the keys of logit_bias must be token ids", "logit_bias")
        return sampling | {"logit_bias": {int(token): bias for token, bias in self.logit_bias.items()}}


class ChatBody(Body, ToolFields):
    model_config = ConfigDict(extra="allow")

    messages: list[Any]
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_LOGPROBS)
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] | None = None
    documents: Items[Entries[str]] = Field(default_factory=list, max_length=MAX_MESSAGES)

    def _prompts(self) -> list[Chat]:
        ending = self.add_generation_prompt, self.continue_final_message
        return [Chat(self.messages, *ending, self.chat_template_kwargs, self.documents)]

    def _tools(self) -> Tools | None:
        return self.offered_tools()

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs: true", "top_logprobs")
        return super()._sampling(is_guided) | {"logprobs": self.top_logprobs if self.logprobs else None}


class CompletionBody(Body):
    prompt: Any
    logprobs: int | None = None
    add_special_tokens: bool = True

    def options(self, defaults: GuidedOptions) -> GuidedOptions:
        # A raw prompt cannot take a hint, so a server that hints by default does so only for chat.
        return super().options(defaults.model_copy(update={"hint": None}))

    def _prompts(self) -> list[Text]:
        prompts = [self.prompt] if _is_prompt(self.prompt) else self.prompt
        if not (isinstance(prompts, list) and all(map(_is_prompt, prompts))):
            raise ApiError("prompt must be a string, a list of token ids, or a list of either", "prompt")
        return [Text(prompt, self.add_special_tokens) for prompt in prompts]

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        # A constraint says where the text ends, and few schemas fit in OpenAI's default.
        default = {} if is_guided else {"max_tokens": max(_COMPLETION_TOKENS, self.min_tokens or 0)}
        return default | super()._sampling(is_guided)


def _is_prompt(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(type(token) is int for token in value))
