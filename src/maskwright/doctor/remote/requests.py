"""Builds an experiment's request by editing the user's body, so that all other fields are sent unchanged."""

import copy
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from maskwright.doctor.experiments import MEASUREMENTS, Case, Experiment, Kind
from maskwright.guided import JsonSchema
from maskwright.runtime import Chat, Task

CHAT, TEXT = "chat/completions", "completions"

_TOP_LOGPROBS = 5  # the most that OpenAI's completions route takes
_CHAT_FIELDS = ("messages", "add_generation_prompt", "continue_final_message", "chat_template_kwargs")
_PROMPT_FIELDS = (*_CHAT_FIELDS, "model", "cache_salt", "prompt", "add_special_tokens")
_REPLY_SHAPE_FIELDS = ("n", "stream_options", "logprobs", "top_logprobs", "echo")
_BUDGET_FIELDS = ("max_completion_tokens", "max_tokens", "n_predict")
_CONSTRAINT_FIELDS = (
    "response_format",
    "structured_outputs",
    "json_schema",
    "grammar",
    "regex",
    "ebnf",
    "structural_tag",
)
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


class Call(NamedTuple):
    route: str
    body: dict[str, Any]
    optional: dict[str, Any]
    """Fields that help the diagnosis, and are dropped if the server rejects them."""


def call_for(case: Case, experiment: Experiment, room: int) -> Call:
    """`room` is the `max_tokens` for a chat without one that moves to `/completions`, where the default is 16."""
    task, is_measurement = experiment.task, experiment.kind in MEASUREMENTS
    body = copy.deepcopy({name: value for name, value in case.body.items() if name not in _REPLY_SHAPE_FIELDS})
    base = case.task
    if is_measurement:
        body = {name: value for name, value in body.items() if name in _PROMPT_FIELDS}
        base = Task(base.prompt)
    optional: dict[str, Any] = {}
    if experiment.kind == Kind.OTHER_FIELD or (task.constraint is None and base.constraint is not None):
        body = {name: value for name, value in body.items() if not _is_constraint(name)}
    elif task.is_guided:
        _edit_constraint(body, base, task, case.constraint_param)
    if task.tools is None and base.tools is not None:
        body = {name: value for name, value in body.items() if name not in _TOOL_FIELDS}
    if experiment.kind in (Kind.CHAT_PROBE, Kind.PROSE):
        body.pop("continue_final_message", None)
        if isinstance(base.prompt, Chat) and base.prompt.continue_final_message:
            body.pop("add_generation_prompt", None)
    _edit_sampling(body, optional, base.sampling, task.sampling, is_measurement)
    if isinstance(task.prompt, Chat):
        body["messages"] = list(task.prompt.messages)
    else:
        content = task.prompt.content
        body["prompt"] = content if isinstance(content, str) else list(content)
        if isinstance(base.prompt, Chat):
            _leave_chat(body, optional, task, room)
    if is_measurement or experiment.kind == Kind.REPLAY:
        is_chat = isinstance(task.prompt, Chat)
        optional |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS} if is_chat else {"logprobs": _TOP_LOGPROBS}
    return Call(CHAT if isinstance(task.prompt, Chat) else TEXT, body | dict(experiment.fields), optional)


def _is_constraint(field: str) -> bool:
    return field in _CONSTRAINT_FIELDS or field.startswith("guided_")


def _edit_constraint(body: dict[str, Any], base: Task, task: Task, param: str) -> None:
    if task.backend != base.backend:
        body["guided_decoding_backend"] = task.backend
    if options := dict(task.options.given().items() - base.options.given().items()):
        body["guided_options"] = {**(body.get("guided_options") or {}), **options}
    new, old = task.constraint, base.constraint
    if isinstance(new, JsonSchema) and isinstance(old, JsonSchema) and new.schema != old.schema:
        *parents, name = param.split(".")
        for parent in parents:
            body = body[parent]
        body[name] = json.dumps(new.schema) if isinstance(body[name], str) else new.schema


def _edit_sampling(
    body: dict[str, Any], optional: dict[str, Any], old: Mapping[str, Any], new: Mapping[str, Any], is_measurement: bool
) -> None:
    for name in old.keys() - new.keys():
        body.pop(name, None)
    for name, value in new.items():
        if value == old.get(name):
            continue
        if name == "max_tokens":
            body |= dict.fromkeys([field for field in _BUDGET_FIELDS if field in body] or [name], value)
        elif name in ("seed", "stop_token_ids") or (is_measurement and name == "repetition_penalty"):
            optional[name] = value
        else:
            body[name] = value


def _leave_chat(body: dict[str, Any], optional: dict[str, Any], task: Task, room: int) -> None:
    for name in (*_CHAT_FIELDS, "max_completion_tokens", "tool_choice"):
        body.pop(name, None)
    body["max_tokens"] = task.sampling.get("max_tokens", room)
    if isinstance(task.constraint, JsonSchema) and "response_format" in body and "json_schema" not in body:
        optional["json_schema"] = task.constraint.schema  # llama.cpp reads response_format only in a chat
