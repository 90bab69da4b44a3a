"""Copies of a task with one thing changed."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from maskwright.doctor.experiments import MOST_TOKENS
from maskwright.guided import Choice, Grammar, JsonSchema, Regex
from maskwright.runtime import Chat, Task, Text

_WORD = re.compile(r"\w{1,8}")  # about a token or more, also in a script without spaces
_FEWEST_WORDS, _MOST_WORDS = 4, 12
_MORE_WORDS = "Now read all of this with care. "


def sampled(task: Task, **fields: Any) -> Task:
    sampling = {**task.sampling, **fields}
    if sampling.get("min_tokens", 0) > sampling.get("max_tokens", MOST_TOKENS):
        sampling.pop("min_tokens", None)
    return replace(task, sampling=sampling)


def without(task: Task, field: str) -> Task:
    return replace(task, sampling={name: value for name, value in task.sampling.items() if name != field})


def with_options(task: Task, **changes: Any) -> Task:
    task = replace(task, options=task.options.model_copy(update=changes))
    if isinstance(task.constraint, JsonSchema):
        return replace(task, constraint=task.options.json_schema(task.constraint.schema))
    return task


def unguided(task: Task, prompt: Text | Chat, sampling: Mapping[str, Any]) -> Task:
    return Task(prompt, None, sampling, cache_salt=task.cache_salt, reasoning=task.reasoning, adapter=task.adapter)


def reworded(prompt: Text | Chat) -> tuple[Text | Chat, int]:
    """Changes the length of the text that a server would cut first. Returns by how many words, too."""
    if isinstance(prompt, Text):
        text, words = _reworded(prompt.content)
        return replace(prompt, content=text), words
    # Templates may drop a system message or parts of an assistant's turn, which is no cut.
    for index, message in enumerate(prompt.messages):
        if isinstance(message, dict) and message.get("role") == "user":
            content, words = _reworded(message.get("content"))
            messages = list(prompt.messages)
            messages[index] = {**message, "content": content}
            return replace(prompt, messages=messages), words
    return prompt, 0


def _reworded(content: Any) -> tuple[Any, int]:
    """Takes words out where there are enough, since more words could overflow a prompt that just fits."""
    if isinstance(content, list) and content and isinstance(content[0], dict) and "text" in content[0]:
        text, count = _reworded(content[0]["text"])
        return [{**content[0], "text": text}, *content[1:]], count
    if not isinstance(content, str):
        return content, 0
    words = list(islice(_WORD.finditer(content), _MOST_WORDS + 1))
    if len(words) > _FEWEST_WORDS:
        return content[words[-1].start() :], len(words) - 1
    return _MORE_WORDS + content, len(_MORE_WORDS.split())


def spellings(constraint: object) -> list[dict[str, Any]]:
    """The request fields in which servers take `constraint`, the most widely read first."""
    match constraint:
        case JsonSchema(schema=schema):
            named = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
            return [{"response_format": named}, {"structured_outputs": {"json": schema}}, {"json_schema": schema}]
        case Regex(pattern=pattern):
            return [{"structured_outputs": {"regex": pattern}}, {"regex": pattern}]
        case Choice(options=options):
            return [{"structured_outputs": {"choice": list(options)}}]
        case Grammar(text=text):
            return [{"structured_outputs": {"grammar": text}}, {"grammar": text}]
    return []
