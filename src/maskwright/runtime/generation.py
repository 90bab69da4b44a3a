"""One run of some tasks: prepare, admit, submit, parse, validate, score, count and release."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Self

from maskwright.engine import EngineError, Output, Request
from maskwright.engine.client import EngineClient, RequestId
from maskwright.metrics import Metrics
from maskwright.runtime.calling import InvalidTool
from maskwright.runtime.collector import OutputCollector, Source
from maskwright.runtime.delta import Delta, Finish, ToolCall, Usage
from maskwright.runtime.limiter import Limiter
from maskwright.runtime.output_parser import OutputParser
from maskwright.runtime.prepared import PreparedTask
from maskwright.runtime.task import Task
from maskwright.runtime.waiting import Blocking, OnEventLoop

logger = logging.getLogger(__name__)

_groups = count()


@dataclass
class _Choice:
    """A choice whose last delta has not been yielded yet."""

    task: PreparedTask
    parser: OutputParser
    is_first: bool
    """Whether it is the first of its task's `n`."""
    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    reasoning_ids: list[int] = field(default_factory=list)
    held: Delta | None = None
    """Its last delta, while its options are scored."""
    scored: dict[int, Output] = field(default_factory=dict)


class Generation:
    """Enter it with `with` or `async with`, and iterate over it in the same way. It has one reader.

    Entering waits until the tasks are in the engine. If one is refused, none runs, and it raises what
    `Runtime.prepare` or the guide's future does, or `QueueFull`. Leaving aborts what still runs, and releases
    everything. A choice that fails has the error in its `Finish`, and the others go on.

    With `skip_refused`, a refused task goes into `refusals`, and the others run and are numbered as if it were absent.
    """

    def __init__(
        self,
        tasks: Sequence[Task | PreparedTask],
        prepare: Callable[[Task], PreparedTask],
        engine: EngineClient,
        limiter: Limiter,
        metrics: Metrics | None,
        stream: bool,
        executor: Executor | None,
        skip_refused: bool,
    ) -> None:
        self.prompts: list[Sequence[int]] = []
        """Each task's prompt tokens, once it is entered."""
        self.usage = Usage()
        """It grows with each delta that is read."""
        self.refusals: dict[int, Exception] = {}
        """By the task's index."""
        self._skips_refused = skip_refused
        self._tasks, self._prepare_task, self._executor = tasks, prepare, executor
        self._engine, self._limiter, self._metrics = engine, limiter, metrics
        self._is_streamed = stream
        self._waiter: Blocking | OnEventLoop = Blocking()
        self._collector = OutputCollector(stream, limiter.max_unread, limiter.is_busy)
        self._reservation = limiter.reservation()
        self._group, self._request_numbers = next(_groups), count()
        self._choices: dict[int, _Choice] = {}
        self._choices_of_task: list[range] = []
        self._cleanups: list[Callable[[], None]] = []
        self._is_released = False

    def __enter__(self) -> Self:
        return Blocking.run(self._admit())

    async def __aenter__(self) -> Self:
        self._waiter = OnEventLoop()
        return await self._admit()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Delta]:
        while self._choices:
            yield Blocking.run(self._next())

    async def __aiter__(self) -> AsyncIterator[Delta]:
        while self._choices:
            yield await self._next()

    def abort(self, task_index: int) -> None:
        """Ends one task. Its choices yield nothing more."""
        self._engine.abort([RequestId(self._group, task_index)])
        for index in self._choices_of_task[task_index]:
            self._choices.pop(index, None)
            self._reservation.release(index)

    def close(self) -> None:
        """As leaving the `with` block. It may be called again."""
        self._choices = {}
        self._release()

    # Admission

    async def _admit(self) -> Self:
        self._engine.check_health()  # first, since in a forked child any other step may hang
        try:
            tasks = []
            for index, task in (await self._waiter.call(self._prepare, self._executor)).items():
                with self._refusing(index):
                    tasks.append(await self._compiled(task))
            await self._waiter.call(partial(self._enqueue, tasks))
        except BaseException:
            self.close()
            raise
        return self

    def _prepare(self) -> dict[int, PreparedTask]:
        # All guides start to compile before any is awaited.
        tasks = {}
        for index, task in enumerate(self._tasks):
            with self._refusing(index):
                tasks[index] = self._prepare_task(task) if isinstance(task, Task) else task
        self._limiter.check_size(list(tasks.values()))
        return tasks

    @contextmanager
    def _refusing(self, task_index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._skips_refused:
                raise
            self.refusals[task_index] = error

    async def _compiled(self, task: PreparedTask) -> PreparedTask:
        while task.guide is not None:
            try:
                await self._waiter.result(task.guide)
                break
            except InvalidTool as error:
                if task.again is None:
                    raise
                task = await self._waiter.call(partial(task.again, error), self._executor)
        return task

    def _enqueue(self, tasks: Sequence[PreparedTask]) -> None:
        choices: dict[int, _Choice] = {}
        for task in tasks:
            indices = range(len(choices), len(choices) + task.unguided.params.n)
            choices |= {index: _Choice(task, task.new_parser(index), index == indices.start) for index in indices}
            self._choices_of_task.append(indices)
            self.prompts.append(task.unguided.prompt)
            self._defer(task.release)
        self.usage.prompt_tokens = sum(map(len, self.prompts))
        self.usage.reasoning_tokens = 0 if any(task.unguided.thinking for task in tasks) else None
        self._reservation.take({index: choice.task.seqs_per_choice for index, choice in choices.items()})
        self._defer(self._reservation.release_all)
        self._choices = choices
        firsts = (Source(indices.start) for indices in self._choices_of_task)
        self._submit({first: task.request(self._is_streamed) for first, task in zip(firsts, tasks, strict=True)})

    def _submit(self, requests: Mapping[Source, Request]) -> None:
        """Each key is the `Source` of that request's first sequence."""
        sources = {RequestId(self._group, next(self._request_numbers)): source for source in requests}
        by_id = dict(zip(sources, requests.values(), strict=True))
        if self._metrics is None:
            by_id = {each: replace(request, record_stats=False) for each, request in by_id.items()}
        try:
            self._engine.submit(by_id, partial(self._on_output, sources))
        finally:  # a submit that is interrupted may have started them
            self._defer(partial(self._engine.abort, sources))

    def _on_output(self, sources: Mapping[RequestId, Source], request_id: RequestId, output: Output) -> None:
        """Runs on the engine's thread. It frees queue room and aborts on overflow, even if the reader has stalled."""
        first, option = sources[request_id]
        source = Source(first + output.index, option)
        if output.finished and (choice := self._choices.get(source.choice)) and choice.task.scorer is None:
            self._reservation.release(source.choice)
        if overflow := self._collector.put(source, output):
            self._count_error(overflow)
            self._release()

    # Reading

    async def _next(self) -> Delta:
        try:
            while True:
                if isinstance(arrival := self._collector.get(), Future):
                    await self._waiter.result(arrival)
                elif delta := await self._process(*arrival):
                    return delta
        except Exception as error:
            if not self._collector.has_overflowed:  # that was counted when it happened
                self._count_error(error)
            raise

    async def _process(self, source: Source, output: Output) -> Delta | None:
        """None if `output` gives nothing to yield yet."""
        if (choice := self._choices.get(source.choice)) is None:
            return None  # it was aborted
        if source.option is not None:
            return self._add_score(choice, source.option, output)
        delta = choice.parser.feed(output)
        self._add_to_usage(choice, delta)
        choice.texts.append(delta.text)
        choice.calls += delta.tool_calls
        if delta.finish is None:
            return delta
        text, calls = "".join(choice.texts), ToolCall.join(choice.calls)
        validate = partial(choice.task.validate, text, delta.finish, calls)
        finish = validate() if choice.task.constraint is None else await self._waiter.call(validate)
        if choice.task.scorer is None or finish.error is not None:
            return self._end(delta, finish)
        try:
            requests = enumerate(choice.task.scorer.requests(choice.reasoning_ids))
            await self._waiter.call(partial(self._submit, {Source(delta.index, at): each for at, each in requests}))
        except EngineError as error:
            return self._end(delta, finish.failed(error))
        choice.held = replace(delta, finish=finish)
        return None

    def _add_score(self, choice: _Choice, option: int, output: Output) -> Delta | None:
        assert choice.task.scorer and choice.held and choice.held.finish
        choice.scored[option] = output
        if len(choice.scored) < len(choice.task.scorer.option_tokens):
            return None
        scored = [output for _, output in sorted(choice.scored.items())]
        return self._end(choice.held, choice.task.scorer.with_probabilities(choice.held.finish, scored))

    def _add_to_usage(self, choice: _Choice, delta: Delta) -> None:
        self.usage.completion_tokens += len(delta.tokens)
        if self.usage.reasoning_tokens is not None:
            reasoning_ids = [token.id for token in delta.tokens if token.is_reasoning]
            choice.reasoning_ids += reasoning_ids
            self.usage.reasoning_tokens += len(reasoning_ids)
        if delta.finish is not None and choice.is_first:
            self.usage.cached_tokens += delta.finish.cached_tokens

    def _end(self, last: Delta, finish: Finish) -> Delta:
        del self._choices[last.index]
        self._reservation.release(last.index)
        if finish.error is not None:
            logger.warning("a reply failed: %s", finish.error.code)  # the message may quote the reply
            self._count_error(finish.error)
        elif self._metrics is not None:
            self._metrics.finished.labels("length" if finish.reason == "length" else "stop").inc()
            for warning in finish.warnings:
                self._metrics.warnings.labels(warning.code).inc()
        return replace(last, finish=finish)

    def _count_error(self, error: Exception) -> None:
        if self._metrics is not None:
            self._metrics.errors.labels(error.code if isinstance(error, EngineError) else "internal_error").inc()

    # Release. A cancelled reader may get here while an executor is still submitting, and so may the engine's thread.

    def _defer(self, cleanup: Callable[[], None]) -> None:
        self._cleanups.append(cleanup)
        if self._is_released:
            self._release()

    def _release(self) -> None:
        self._is_released = True
        while self._cleanups:
            with suppress(IndexError):  # another thread took the last
                self._cleanups.pop()()
