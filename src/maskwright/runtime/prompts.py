"""Renders and tokenizes a task's prompt."""

from collections.abc import Mapping
from typing import Any

from maskwright.engine import InvalidParameter
from maskwright.runtime.hint import with_hint
from maskwright.runtime.reasoning import effort_variables
from maskwright.runtime.task import Chat, Task
from maskwright.templates import PromptRenderer


def template_variables(task: Task, defaults: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(task.prompt, Chat):
        return {}
    return {**defaults, **effort_variables(task.reasoning), **(task.prompt.variables or {})}


def prompt_ids(task: Task, renderer: PromptRenderer, defaults: Mapping[str, Any], context: int | None) -> list[int]:
    """`defaults` are template variables. A prompt far longer than `context` is refused before it is all tokenized."""
    prompt = task.prompt
    hinted = task.constraint if task.options.hint else None
    if isinstance(prompt, Chat):
        return renderer.chat(
            prompt.messages if hinted is None else with_hint(prompt.messages, hinted),
            prompt.add_generation_prompt,
            prompt.continue_final_message,
            template_variables(task, defaults),
            task.tools,
            prompt.documents,
            context,
        )
    if task.tools is not None and isinstance(prompt.content, str):  # token ids may be a rendered chat with tools
        raise InvalidParameter("tools", "tools need messages: a raw prompt is never changed")
    if hinted is not None:
        message = "guided_options.hint needs messages: a raw prompt is never changed"
        raise InvalidParameter("guided_options.hint", message)
    if isinstance(prompt.content, str):
        return renderer.text(prompt.content, prompt.add_special_tokens, context)
    return list(prompt.content)
