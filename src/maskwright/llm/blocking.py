"""`LLM`, whose calls block."""
# mypy: disable-error-code="overload-overlap"

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

from typing_extensions import TypeForm

from maskwright.guided import Constraint
from maskwright.guided.backends.settings import CompileSettings
from maskwright.llm.calls import Call, Constraints, Messages
from maskwright.llm.loading import StrPath, runtime_loader
from maskwright.llm.results import Piece, Result, T


class LLM:
    """Loads `model`, a Hugging Face id or a folder.

    `chat_template` is Jinja source to use in place of the model's own. `cache_dir` is a folder that
    keeps what other backends are slow to compile, and `compile_timeout` their limit in seconds.
    `lora_modules` maps names to LoRA adapters, each a folder or an id, and a call picks one with `adapter`.
    `settings` are the engine and image flags of `maskwright serve`, such as `dtype` and `max_model_len`.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        chat_template: str | None = None,
        guided_decoding_backend: str = "native",
        cache_dir: StrPath | None = None,
        compile_timeout: float = CompileSettings.timeout_s,
        lora_modules: Mapping[str, StrPath] | None = None,
        **settings: Any,
    ) -> None:
        self._runtime = runtime_loader(
            model, chat_template, guided_decoding_backend, cache_dir, compile_timeout, lora_modules, **settings
        )()
        # The engine's thread keeps the weights alive, so it must end when this object is dropped.
        self._finalizer = weakref.finalize(self, self._runtime.close)

    @overload
    def generate(self, prompts: str, constraint: TypeForm[T], *, n: int, **options: Any) -> list[Result[T]]: ...
    @overload
    def generate(self, prompts: Any, constraint: Any = None, *, n: int, **options: Any) -> list[Any]: ...
    @overload
    def generate(self, prompts: str, constraint: TypeForm[T], **options: Any) -> Result[T]: ...
    @overload
    def generate(self, prompts: str, constraint: Constraint | None = None, **options: Any) -> Result: ...
    @overload
    def generate(
        self, prompts: Sequence[str], constraint: TypeForm[T], *, return_exceptions: Literal[True], **options: Any
    ) -> list[Result[T] | Exception]: ...
    @overload
    def generate(self, prompts: Sequence[str], constraint: TypeForm[T], **options: Any) -> list[Result[T]]: ...
    @overload
    def generate(self, prompts: Sequence[str], constraint: Constraints = None, **options: Any) -> list[Result]: ...
    def generate(self, prompts: Any, constraint: Any = None, **options: Any) -> Any:
        """Continues a raw prompt, or a list of them as one batch. `constraint` is one for all, or one for each.

        `options` are the server's sampling fields, such as `max_tokens` and `logprobs`, and `on_length`,
        `force_tokens`, `probabilities`, `fields`, `grounded`, `thinking_token_budget`, `adapter` and `progress`.
        With `n`, a prompt gives a list of results. With `return_exceptions`, one that fails gives its exception.
        """
        return self._run(Call.generate(prompts, constraint, **options))

    @overload
    def chat(self, conversations: Messages, constraint: TypeForm[T], *, n: int, **options: Any) -> list[Result[T]]: ...
    @overload
    def chat(self, conversations: Any, constraint: Any = None, *, n: int, **options: Any) -> list[Any]: ...
    @overload
    def chat(self, conversations: Messages, constraint: TypeForm[T], **options: Any) -> Result[T]: ...
    @overload
    def chat(self, conversations: Messages, constraint: Constraint | None = None, **options: Any) -> Result: ...
    @overload
    def chat(
        self,
        conversations: Sequence[Messages],
        constraint: TypeForm[T],
        *,
        return_exceptions: Literal[True],
        **options: Any,
    ) -> list[Result[T] | Exception]: ...
    @overload
    def chat(self, conversations: Sequence[Messages], constraint: TypeForm[T], **options: Any) -> list[Result[T]]: ...
    @overload
    def chat(
        self, conversations: Sequence[Messages], constraint: Constraints = None, **options: Any
    ) -> list[Result]: ...
    def chat(self, conversations: Any, constraint: Any = None, **options: Any) -> Any:
        """Answers a list of messages, or a list of such lists as one batch.

        `options` are those of `generate`, and `tools`, `tool_choice`, `parallel_tool_calls`, `hint` and
        `chat_template_kwargs`.
        """
        return self._run(Call.chat(conversations, constraint, **options))

    @overload
    def stream(self, prompt: str | Messages, constraint: TypeForm[T], **options: Any) -> Iterator[Piece[T]]: ...
    @overload
    def stream(
        self, prompt: str | Messages, constraint: Constraint | None = None, **options: Any
    ) -> Iterator[Piece]: ...
    def stream(self, prompt: Any, constraint: Any = None, **options: Any) -> Iterator[Piece]:
        """Yields the reply to a list of messages, or to a raw prompt, as it is written. Closing it aborts the reply."""
        call = Call.stream(prompt, constraint, **options)
        with call.start(self._runtime, stream=True) as generation:
            yield from filter(None, map(call.piece, generation))

    def close(self) -> None:
        """Stops the engine. Leaving a `with` block does the same, and so does dropping the object."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call) -> Any:
        with call.start(self._runtime) as generation, call.collecting(generation) as collect:
            for choice in generation:
                collect(choice)
        return call.outcome(generation)
