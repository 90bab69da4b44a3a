"""One generation request in any protocol: body to `Task`s, `Runtime.start`, and `Delta`s to JSON."""

from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fastapi import Response
from starlette.types import Scope

from maskwright.guided import ConstraintError
from maskwright.runtime import Delta, Generation, GuidedOptions, Runtime, Task, Usage
from maskwright.server.errors import ApiError
from maskwright.server.executors import BodyExecutors, run_in
from maskwright.server.protocols.body import Body
from maskwright.server.protocols.formatter import Formatter, Json
from maskwright.server.reading import read_json, validate
from maskwright.server.transport import CLEANUP, ErrorResponse, EventStream, JsonResponse

DEFAULT_SEED = "maskwright.default_seed"
"""A key of the ASGI scope, by which a caller in this process seeds a request that brings no seed."""

B = TypeVar("B", bound=Body)

NewFormatter = Callable[[str, B, Sequence[Sequence[int]], Usage], Formatter]
"""Takes the model's name, the body, each task's prompt tokens, and the running usage."""


@dataclass(frozen=True)
class GenerationHandler:
    """Replies name their adapter, or else the first of `model_names`. `defaults` fill in `guided_options`."""

    runtime: Runtime
    model_names: Sequence[str]
    defaults: GuidedOptions
    executors: BodyExecutors = field(default_factory=BodyExecutors)

    async def answer(self, kind: type[B], new_formatter: NewFormatter[B], scope: Scope, raw: bytes) -> Response:
        """A refusal is raised, before the first byte of any stream. A later failure is part of the response."""
        body, constraint_param, tasks, executor = await run_in(self.executors.of(raw), self.read, raw, kind)
        if DEFAULT_SEED in scope:  # equal prompts of one request must differ, as they do with no seed
            seeded = enumerate(tasks, scope[DEFAULT_SEED])
            tasks = [replace(task, sampling={"seed": seed, **task.sampling}) for seed, task in seeded]
        generation = self.runtime.start(tasks, stream=body.stream, executor=executor)
        try:
            await scope[CLEANUP].enter_async_context(generation)
        except ConstraintError as error:
            raise ApiError.bad_constraint(error, constraint_param) from None
        except Exception as error:
            raise ApiError.of(error).renamed(kind.wire_names) from None
        formatter = new_formatter(tasks[0].adapter or self.model_names[0], body, generation.prompts, generation.usage)
        if body.stream:
            return EventStream(_events(generation, formatter), formatter.names_events)
        return await _whole(generation, formatter)

    @property
    def adapters(self) -> Collection[str]:
        return self.runtime.info.config.lora_modules.keys()

    @property
    def served_names(self) -> list[str]:
        return [*self.model_names, *self.adapters]

    def check_model(self, name: str | None) -> None:
        """A request may leave the model out."""
        if name and name not in self.served_names:
            raise ApiError.no_such_model(name, self.served_names)

    def read(self, raw: bytes, kind: type[B]) -> tuple[B, str, list[Task], Executor | None]:
        """The body, the field that holds its constraint, its tasks, and the executor on which to render those."""
        body = validate(read_json(raw), kind)
        self.check_model(body.model)
        param, tasks = body.tasks(self.defaults)
        if body.model in self.adapters:
            tasks = [replace(task, adapter=body.model) for task in tasks]
        return body, param, tasks, self.executors.of_tasks(raw, tasks)


async def _whole(generation: Generation, formatter: Formatter) -> Response:
    try:
        choices = [_unless_failed(choice) async for choice in generation]
    except Exception as error:
        return ErrorResponse(error)
    finally:
        generation.close()  # now, since the client may be slow to take the response
    return JsonResponse(formatter.whole(sorted(choices, key=lambda choice: choice.index)))


async def _events(generation: Generation, formatter: Formatter) -> AsyncGenerator[Json]:
    for event in formatter.start():
        yield event
    try:
        async for delta in generation:
            for event in formatter.feed(_unless_failed(delta)):
                yield event
        ending = formatter.finish()
    except Exception as error:
        generation.close()  # now, since the client may be slow to take the error
        ending = formatter.fail(ApiError.of(error))
    for event in ending:
        yield event


def _unless_failed(delta: Delta) -> Delta:
    """No protocol can show a failed choice, so one fails its whole request."""
    if delta.finish is not None and delta.finish.error is not None:
        raise delta.finish.error
    return delta
