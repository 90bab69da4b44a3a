"""Decides whether a reply may begin with a think block, and how long that may be."""

from collections.abc import Mapping, Sequence
from typing import Any

from maskwright.engine.checks import check_integer
from maskwright.engine.request import Thinking
from maskwright.guided import Vocabulary
from maskwright.runtime.task import Chat, Reasoning, Task
from maskwright.templates.think_tags import ThinkTags

_TOKENS_FOR_EFFORT: dict[str | None, int] = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}


def effort_variables(reasoning: Reasoning) -> dict[str, Any]:
    """The chat template variables that stand for the reasoning effort."""
    if reasoning.effort is None:
        return {}
    if reasoning.effort == "none":
        return {"enable_thinking": False}
    return {"enable_thinking": True, "reasoning_effort": reasoning.effort}


def thinking_for(
    task: Task, prompt: Sequence[int], variables: Mapping[str, Any], tags: ThinkTags | None, vocabulary: Vocabulary
) -> Thinking | None:
    """`variables` are those that the template was given."""
    budget = task.reasoning.budget
    if budget is not None:
        check_integer("thinking_token_budget", budget, 0)
    is_chat = isinstance(task.prompt, Chat)
    if tags is None or not (is_chat or task.constraint or budget is not None):
        return None  # a free text completion is the model's raw text, tags and all
    if variables.get("enable_thinking") is False or task.reasoning.effort == "none":
        budget = 0
    elif budget is None:
        budget = _TOKENS_FOR_EFFORT.get(task.reasoning.effort)
    block = tags.left_by(prompt, vocabulary, task.continues_prompt)
    if block == "open" or not (block == "closed" or task.continues_prompt or variables.get("enable_thinking") is False):
        return Thinking(tags.start, tags.end, block == "open", budget)
    return None
