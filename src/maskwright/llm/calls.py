"""One call of the library: from its arguments to `Task`s, and from their `Delta`s to what it returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any, Self

from maskwright.engine import EngineError, SamplingParams
from maskwright.guided import Constraint
from maskwright.llm.forms import Form
from maskwright.llm.results import Piece, Result, ToolCall
from maskwright.llm.tools import read_tools
from maskwright.progress import progress_bar
from maskwright.runtime import Chat, Delta, Generation, GuidedOptions, Reasoning, Runtime, Task, Text
from maskwright.templates.messages import Message

Messages = Sequence[Message]
Constraints = Constraint | Sequence[Any] | None
"""One for all prompts, or a constraint, a type or None for each."""

_GUIDED_OPTIONS = ("on_length", "force_tokens", "hint", "probabilities", "grounded", "fields")


class Call:
    """A mistake in an option raises at once, even with `return_exceptions`: it would fail every prompt."""

    def __init__(
        self,
        prompts: Sequence[Text | Chat],
        is_batch: bool,
        constraint: Any,
        /,
        *,
        return_exceptions: bool = False,
        progress: bool = False,
        tools: Iterable[Any] | None = None,
        tool_choice: Any = "auto",
        parallel_tool_calls: bool = True,
        thinking_token_budget: int | None = None,
        adapter: str | None = None,
        **options: Any,
    ) -> None:
        guided = GuidedOptions(**{name: options.pop(name, None) for name in _GUIDED_OPTIONS})
        sampling = _sampling(**options)
        offered, self._parsers = read_tools(tools or (), tool_choice, parallel_tool_calls)
        reasoning = Reasoning(budget=thinking_token_budget)
        self._forms = _one_each(constraint, len(prompts), is_chat=any(isinstance(each, Chat) for each in prompts))
        self._tasks = [
            Task(prompt, form.enforced, sampling, guided, tools=offered, reasoning=reasoning, adapter=adapter)
            for prompt, form in zip(prompts, self._forms, strict=True)
        ]
        self._n, self._has_logprobs = sampling.get("n"), "logprobs" in sampling
        self._is_batch, self._returns_exceptions, self._shows_progress = is_batch, return_exceptions, progress
        self._deltas: list[Delta] = []
        self._written = self._shown = ""

    @classmethod
    def generate(cls, prompts: Any, constraint: Any, **options: Any) -> Self:
        is_batch = not isinstance(prompts, str)
        texts = list(prompts) if is_batch else [prompts]
        if not (options.get("return_exceptions") or all(isinstance(text, str) for text in texts)):
            raise TypeError("prompts must be a string or a list of strings; for messages, use chat()")
        return cls([Text(text) for text in texts], is_batch, constraint, **options)

    @classmethod
    def chat(cls, conversations: Any, constraint: Any, chat_template_kwargs: Any = None, **options: Any) -> Self:
        items = list(conversations)
        is_batch = not (items and isinstance(items[0], Mapping))
        chats = [Chat(messages, variables=chat_template_kwargs) for messages in (items if is_batch else [items])]
        return cls(chats, is_batch, constraint, **options)

    @classmethod
    def stream(cls, prompt: Any, constraint: Any, **options: Any) -> Self:
        call = (cls.generate if isinstance(prompt, str) else cls.chat)(prompt, constraint, **options)
        if call._is_batch or call._n not in (None, 1) or call._returns_exceptions:
            raise TypeError("a stream has one prompt and one reply, so it takes no list, n or return_exceptions")
        return call

    def start(self, runtime: Runtime, stream: bool = False) -> Generation:
        return runtime.start(self._tasks, stream=stream, skip_refused=self._returns_exceptions)

    @contextmanager
    def collecting(self, generation: Generation) -> Iterator[Callable[[Delta], None]]:
        """Gives the function that takes each whole choice."""
        n = self._n or 1
        with progress_bar(self._shows_progress) as progress:
            bar = progress.add_task("Generating", total=n * len(self._tasks), completed=n * len(generation.refusals))

            def collect(choice: Delta) -> None:
                self._deltas.append(choice)
                progress.advance(bar)

            yield collect

    def outcome(self, generation: Generation) -> Any:
        """A prompt's outcome is its result, its `n` results, or its exception. A batch has a list of those."""
        choices = iter(sorted(self._deltas, key=lambda choice: choice.index))
        outcomes = [
            generation.refusals.get(index) or self._outcome_of(list(islice(choices, self._n or 1)), form)
            for index, form in enumerate(self._forms)
        ]
        return outcomes if self._is_batch else outcomes[0]

    def piece(self, delta: Delta) -> Piece | None:
        """None if `delta` adds nothing to show."""
        [form] = self._forms
        self._deltas.append(delta)
        self._written += delta.content
        known, self._shown = len(self._shown), form.text(self._written)
        text, result = self._shown[known:], self._result(Delta.join(self._deltas), form) if delta.finish else None
        is_news = text or delta.reasoning or result
        return Piece(text, delta.reasoning, result, self._shown, form.constraint) if is_news else None

    def _outcome_of(self, choices: Sequence[Delta], form: Form) -> Any:
        try:
            results = [self._result(choice, form) for choice in choices]
        except EngineError as error:
            if self._returns_exceptions:
                return error
            raise
        return results if self._n else results[0]

    def _result(self, choice: Delta, form: Form) -> Result:
        finish = choice.finish
        assert finish is not None
        if finish.error is not None:
            raise finish.error
        assert finish.reason is not None
        calls = tuple(
            ToolCall(call.id, call.name, call.arguments, fields, self._parsers[call.name])
            for call, fields in zip_longest(choice.tool_calls, finish.call_fields)
            if call and call.id and call.name
        )
        return Result(
            form.text(choice.content),
            finish.reason,
            finish.closed_early,
            finish.warnings,
            choice.reasoning or None,
            finish.probabilities,
            tuple(token.id for token in choice.tokens),
            form.constraint if finish.complete and not calls else None,
            finish.fields if calls else form.fields(finish.fields),
            calls,
            tuple(token.logprob for token in choice.tokens if token.logprob) if self._has_logprobs else None,
        )


def _sampling(
    logprobs: Any = None, top_logprobs: int | None = None, n: int | None = None, **given: Any
) -> dict[str, Any]:
    """`logprobs` is a count of alternatives, as in vLLM, or a switch beside `top_logprobs`, as in OpenAI's chat."""
    if isinstance(logprobs, bool | None):
        logprobs = top_logprobs or (0 if logprobs else None)
    given |= {name: value for name, value in (("n", n), ("logprobs", logprobs)) if value is not None}
    SamplingParams(**given)
    return given


def _one_each(constraint: Any, prompts: int, is_chat: bool) -> list[Form]:
    if not isinstance(constraint, list | tuple):
        return [Form(constraint, is_chat)] * prompts
    forms = [Form(each, is_chat) for each in constraint]
    if len(forms) != prompts:
        raise ValueError(f"there are {len(forms)} constraints for {prompts} prompts")
    return forms
