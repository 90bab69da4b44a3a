"""The body of a text completion request."""

from dataclasses import replace
from typing import Any

from maskwright.runtime import GuidedOptions, Task, Text
from maskwright.server.errors import ApiError
from maskwright.server.protocols.choices.body import ChoicesBody

_DEFAULT_MAX_TOKENS = 16  # OpenAI's


class CompletionBody(ChoicesBody):
    prompt: Any
    logprobs: int | None = None
    add_special_tokens: bool = True
    echo: bool = False

    @property
    def only_echoes(self) -> bool:
        return self.echo and self.max_tokens == 0

    @property
    def wants_logprobs(self) -> bool:
        return self.logprobs is not None

    def options(self, defaults: GuidedOptions) -> GuidedOptions:
        # A raw prompt cannot take a hint, so a server that hints by default does so only for chat.
        return super().options(defaults.model_copy(update={"hint": None}))

    def tasks(self, defaults: GuidedOptions) -> tuple[str, list[Task]]:
        param, tasks = super().tasks(defaults)
        return param, [replace(task, echo=self.echo) for task in tasks]

    def _prompts(self) -> list[Text]:
        prompts = [self.prompt] if _is_prompt(self.prompt) else self.prompt
        if not (isinstance(prompts, list) and all(map(_is_prompt, prompts))):
            raise ApiError("prompt must be a string, a list of token ids, or a list of either", "prompt")
        return [Text(prompt, self.add_special_tokens) for prompt in prompts]

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        # A constraint says where the text ends, and few schemas fit in OpenAI's default.
        default = {} if is_guided else {"max_tokens": max(_DEFAULT_MAX_TOKENS, self.min_tokens or 0)}
        # The engine always writes a token, which the formatter then drops.
        return default | super()._sampling(is_guided) | ({"max_tokens": 1} if self.only_echoes else {})


def _is_prompt(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(type(token) is int for token in value))
