"""Renders and tokenizes a task's prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from maskwright.engine import InvalidParameter
from maskwright.guided import JsonSchema
from maskwright.runtime.hint import answer_form, with_hint, with_skeleton
from maskwright.runtime.reasoning import effort_variables
from maskwright.runtime.task import Chat, Task
from maskwright.templates import PromptRenderer
from maskwright.templates.messages import Message

_REPLY_TOKENS = 256  # the most that a skeleton must leave for the reply


def template_variables(task: Task, defaults: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(task.prompt, Chat):
        return {}
    return {**defaults, **effort_variables(task.reasoning), **(task.prompt.variables or {})}


def prompt_ids(
    task: Task, renderer: PromptRenderer, defaults: Mapping[str, Any], context: int | None, may_overflow: bool = False
) -> list[int]:
    """`defaults` are template variables. A prompt far longer than `context` is refused early, unless `may_overflow`."""
    limit = None if may_overflow else context
    prompt = task.prompt
    hinted = task.constraint if task.options.hint is True else None
    if isinstance(prompt, Chat):
        render = partial(
            renderer.chat,
            add_generation_prompt=prompt.add_generation_prompt,
            continue_final_message=prompt.continue_final_message,
            variables=template_variables(task, defaults),
            tools=task.tools and replace(task.tools, answer=answer_form(task)),
            documents=prompt.documents,
            context=limit,
            images=prompt.images,
        )
        if messages := _auto_hinted(task, prompt):
            ids, budget = render(messages), task.sampling.get("max_tokens")
            room = min(budget, _REPLY_TOKENS) if isinstance(budget, int) else _REPLY_TOKENS
            if context is None or len(ids) + room <= context:
                return ids
        return render(prompt.messages if hinted is None else with_hint(prompt.messages, hinted))
    if not isinstance(prompt.content, Sequence):
        raise InvalidParameter("prompt", f"a prompt is a string, not {type(prompt.content).__name__}")
    if task.tools is not None and isinstance(prompt.content, str):  # token ids may be a rendered chat with tools
        raise InvalidParameter("tools", "tools need messages: a raw prompt is never changed")
    if hinted is not None:
        message = "guided_options.hint needs messages: a raw prompt is never changed"
        raise InvalidParameter("guided_options.hint", message)
    if isinstance(prompt.content, str):
        return renderer.text(prompt.content, prompt.add_special_tokens, limit)
    return list(prompt.content)


def _auto_hinted(task: Task, chat: Chat) -> list[Message] | None:
    """Beside tools there is none, since it would tell the model not to call them."""
    if isinstance(task.options.hint, bool) or task.tools is not None or chat.continue_final_message:
        return None
    return with_skeleton(chat.messages, task.constraint) if isinstance(task.constraint, JsonSchema) else None
