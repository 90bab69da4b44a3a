"""The fields that the protocols' bodies share, and the `Task`s that a body stands for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field, field_validator

from maskwright.engine import SamplingParams
from maskwright.runtime import Chat, GuidedOptions, Reasoning, Task, Text, Tools
from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.constraint_fields import ConstraintFields
from maskwright.server.protocols.tool_choice import Offer
from maskwright.server.protocols.unsupported import refuse_unsupported
from maskwright.server.reading import Entries, Items, StrictModel
from maskwright.templates.messages import MAX_MESSAGES, Message

MAX_SEQUENCES = 2048
"""Prompts times `n`, in one request."""
MAX_BIASES = 300_000
"""Sequences times the entries of `logit_bias`, which each step applies. One sequence may bias a whole vocabulary."""

_SAMPLING_FIELDS = {field.name for field in fields(SamplingParams)}


class Body(ConstraintFields):
    """What every protocol takes. A sampling field has its name in `SamplingParams`, which checks its range."""

    wire_names: ClassVar[Mapping[str, str]] = {}
    """Errors name the fields of a `Task`. These are the protocol's names for those that it calls otherwise."""

    model: str | None = None
    stream: bool = False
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
    thinking_token_budget: int | None = Field(None, ge=-1)
    include_reasoning: bool = True

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def tasks(self, defaults: GuidedOptions) -> tuple[str, list[Task]]:
        """The name of the field that holds the constraint, and a task for each prompt."""
        self._refuse_unsupported()
        prompts, options = self._prompts(), self.options(defaults)
        param, constraint = self.constraint(options)
        sampling = self._sampling(is_guided=constraint is not None)
        sequences = len(prompts) * max(sampling.get("n", 1), 1)
        if len(prompts) > 1 and sequences > MAX_SEQUENCES:
            raise ApiError(f"the number of prompts times n must be at most {MAX_SEQUENCES}", "prompt")
        if sequences * len(self.logit_bias) > MAX_BIASES:
            raise ApiError(f"prompts times n times the size of logit_bias must be at most {MAX_BIASES:,}", "logit_bias")
        settings = (self.guided_decoding_backend, self.cache_salt, self._tools(), self._reasoning())
        left_out = {name: str(fault) for name, fault in self.offer.left_out.items()}
        return param, [Task(prompt, constraint, sampling, options, *settings, left_out=left_out) for prompt in prompts]

    @cached_property
    def offer(self) -> Offer:
        return Offer()

    def _refuse_unsupported(self) -> None:
        refuse_unsupported(self.model_extra or {})

    def _prompts(self) -> Sequence[Text | Chat]:
        raise NotImplementedError

    def _reasoning_effort(self) -> Effort | None:
        raise NotImplementedError

    def _reasoning(self) -> Reasoning:
        budget = None if self.thinking_token_budget == -1 else self.thinking_token_budget
        return Reasoning(self._reasoning_effort(), budget, self.include_reasoning)

    def _tools(self) -> Tools | None:
        return None

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        if not all(re.fullmatch("[0-9]{1,9}", token) for token in self.logit_bias):
            raise ApiError("the keys of logit_bias must be token ids", "logit_bias")
        sampling = self.model_dump(include=_SAMPLING_FIELDS & type(self).model_fields.keys(), exclude_none=True)
        return sampling | {"logit_bias": {int(token): bias for token, bias in self.logit_bias.items()}}


class TemplateFields(StrictModel):
    """vLLM's fields for the chat template."""

    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] | None = None
    documents: Items[Entries[str]] = Field(default_factory=list, max_length=MAX_MESSAGES)

    def chat(self, messages: Sequence[Message]) -> Chat:
        ending = self.add_generation_prompt, self.continue_final_message
        return Chat(messages, *ending, self.chat_template_kwargs, self.documents)
