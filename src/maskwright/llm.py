"""Offline inference: a model in this process, with no server."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self, overload

from maskwright.engine import EngineConfig, OnLength, ReplyWarning
from maskwright.guided import Constraint, JsonSchema
from maskwright.guided.backends.settings import CompileSettings
from maskwright.images.settings import ImageSettings
from maskwright.runtime import Chat, Delta, GuidedOptions, Reasoning, Runtime, Task, Text
from maskwright.runtime.fields import Fields
from maskwright.templates.messages import Message

Constraints = Constraint | Sequence[Constraint | None] | None


@dataclass(frozen=True)
class Result:
    """One reply."""

    text: str
    finish_reason: str
    """`"stop"`, or `"length"` for a text that was cut or closed early."""
    closed_early: bool
    warnings: tuple[ReplyWarning, ...]
    reasoning: str | None
    """What a reasoning model thought before it wrote `text`."""
    probabilities: Mapping[str, float] | None
    """Of each option of a `Choice`, if they were asked for."""
    token_ids: tuple[int, ...] = field(repr=False)
    _satisfied: Constraint | None = field(repr=False, compare=False)
    fields: Fields | None = None
    """With `fields=True`: how far to trust each value of a JSON reply, by JSON Pointer."""

    @cached_property
    def parsed(self) -> Any:
        """The value of the text: a Pydantic instance, JSON data or a string. None if it is free text, or was cut."""
        return None if self._satisfied is None else self._satisfied.parse(self.text)


class LLM:
    """Loads `model`, a Hugging Face id or a folder.

    `chat_template` is Jinja source to use in place of the model's own. `cache_dir` is a folder that
    keeps what other backends are slow to compile, and `compile_timeout` their limit in seconds.
    `lora_modules` maps names to LoRA adapters, each a folder or an id, and a call picks one with `adapter`.
    `settings` are the engine and image flags of `maskwright serve`, such as `dtype` and `max_model_len`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        chat_template: str | None = None,
        guided_decoding_backend: str = "native",
        cache_dir: str | os.PathLike[str] | None = None,
        compile_timeout: float = CompileSettings.timeout_s,
        lora_modules: Mapping[str, str | os.PathLike[str]] | None = None,
        **settings: Any,
    ) -> None:
        adapters = {name: os.fspath(path) for name, path in (lora_modules or {}).items()}
        images = {each.name: settings.pop(each.name) for each in fields(ImageSettings) if each.name in settings}
        config = EngineConfig(model=os.fspath(model), lora_modules=adapters, **settings)
        self._runtime = Runtime.load(
            config,
            images=ImageSettings(**images),
            chat_template=chat_template,
            backend=guided_decoding_backend,
            cache_dir=cache_dir,
            compile_timeout=compile_timeout,
        )
        # The engine's thread keeps the weights alive, so it must end when this object is dropped.
        self._finalizer = weakref.finalize(self, self._runtime.close)

    @overload
    def generate(self, prompts: str, constraint: Constraint | None = None, **options: Any) -> Result: ...
    @overload
    def generate(self, prompts: Sequence[str], constraint: Constraints = None, **options: Any) -> list[Result]: ...
    def generate(self, prompts: Any, constraint: Constraints = None, **options: Any) -> Result | list[Result]:
        """Continues a raw prompt, or a list of them as one batch. `constraint` is one for all, or one for each.

        `options` are `on_length`, `force_tokens`, `probabilities`, `fields`, `grounded`, `thinking_token_budget`,
        `adapter` and the server's sampling fields, such as `max_tokens`.
        """
        if isinstance(prompts, str):
            return self._run([Text(prompts)], constraint, **options)[0]
        prompts = list(prompts)
        if not all(isinstance(prompt, str) for prompt in prompts):
            raise TypeError("prompts must be a string or a list of strings; for messages, use chat()")
        return self._run([Text(prompt) for prompt in prompts], constraint, **options)

    @overload
    def chat(
        self, conversations: Sequence[Message], constraint: Constraint | None = None, **options: Any
    ) -> Result: ...
    @overload
    def chat(
        self, conversations: Sequence[Sequence[Message]], constraint: Constraints = None, **options: Any
    ) -> list[Result]: ...
    def chat(self, conversations: Any, constraint: Constraints = None, **options: Any) -> Result | list[Result]:
        """Answers a list of messages, or a list of such lists as one batch.

        `options` are those of `generate`, with `hint` and `chat_template_kwargs`.
        """
        variables = options.pop("chat_template_kwargs", None)
        conversations = list(conversations)
        is_one = bool(conversations) and isinstance(conversations[0], Mapping)
        chats = [Chat(messages, variables=variables) for messages in ([conversations] if is_one else conversations)]
        results = self._run(chats, constraint, **options)
        return results[0] if is_one else results

    def close(self) -> None:
        """Stops the engine. Leaving a `with` block does the same, and so does dropping the object."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self,
        prompts: Sequence[Text | Chat],
        constraint: Constraints,
        on_length: OnLength | None = None,
        force_tokens: bool | None = None,
        hint: bool | Literal["auto"] | None = None,
        probabilities: bool | None = None,
        thinking_token_budget: int | None = None,
        grounded: bool | Literal["auto"] | None = None,
        fields: bool | None = None,
        adapter: str | None = None,
        **sampling: Any,
    ) -> list[Result]:
        for name in sampling.keys() & {"n", "logprobs"}:
            raise TypeError(f"{name} is only offered by the server")
        options = GuidedOptions(
            on_length=on_length,
            force_tokens=force_tokens,
            hint=hint,
            probabilities=probabilities,
            grounded=grounded,
            fields=fields,
        )
        reasoning = Reasoning(budget=thinking_token_budget)
        constraints = _one_each(constraint, len(prompts))
        tasks = [
            Task(prompt, each, sampling, options, reasoning=reasoning, adapter=adapter)
            for prompt, each in zip(prompts, constraints, strict=True)
        ]
        return list(map(_result, self._runtime.run(tasks), constraints))


def _one_each(constraint: Any, prompts: int) -> list[Constraint | None]:
    constraints = list(constraint) if isinstance(constraint, list | tuple) else [constraint] * prompts
    if not all(each is None or isinstance(each, Constraint) for each in constraints):
        raise TypeError("a constraint is a JsonSchema, Regex, Choice or Grammar: wrap a schema in JsonSchema(...)")
    if len(constraints) != prompts:
        raise ValueError(f"there are {len(constraints)} constraints for {prompts} prompts")
    return [each.with_defaults(key_order="auto") if isinstance(each, JsonSchema) else each for each in constraints]


def _result(choice: Delta, constraint: Constraint | None) -> Result:
    finish = choice.finish
    assert finish is not None
    if finish.error is not None:
        raise finish.error
    assert finish.reason is not None
    return Result(
        choice.text,
        finish.reason,
        finish.closed_early,
        finish.warnings,
        choice.reasoning or None,
        finish.probabilities,
        tuple(token.id for token in choice.tokens),
        constraint if finish.complete else None,
        finish.fields,
    )
