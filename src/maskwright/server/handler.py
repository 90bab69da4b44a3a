"""The path of one completion request: read, prepare, compile, generate, reply."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fastapi import Response

from maskwright.engine import Output, PromptTooLong
from maskwright.guided import ConstraintError
from maskwright.runtime import GuidedOptions, PreparedTask
from maskwright.server.errors import ApiError
from maskwright.server.executors import BodyExecutors, Lane
from maskwright.server.generation import generate
from maskwright.server.protocols.body import MAX_SEQUENCES, Body, ChatBody
from maskwright.server.protocols.formatter import ChatFormatter, CompletionFormatter, Formatter, Json
from maskwright.server.reading import read_json, validate
from maskwright.server.transport import EventStream, JsonResponse

if TYPE_CHECKING:
    from maskwright.runtime.runtime import Runtime

MAX_HELD_TOKENS = 1 << 25
"""In one request. Each of its sequences has a copy of its prompt."""


@dataclass(frozen=True)
class GenerationHandler:
    """Answers chat and text completions. Replies carry the first of `model_names`."""

    runtime: "Runtime"
    model_names: Sequence[str]
    defaults: GuidedOptions
    max_queued: int | None = None
    lanes: BodyExecutors = field(default_factory=BodyExecutors)

    async def answer(self, raw: bytes, kind: type[Body]) -> Response:
        lane = self.lanes.of(raw)
        reply = await self.complete(await lane.run(read_json, raw), kind, lane)
        return JsonResponse(reply) if isinstance(reply, dict) else EventStream(reply)

    async def complete(self, data: Json, kind: type[Body], lane: Lane) -> Json | AsyncGenerator[Json]:
        """The whole reply, or its chunks. What can be refused is refused before they start, to get its status code."""
        body, constraint_param, jobs = await lane.run(self._prepare, data, kind)
        try:
            for job in jobs:
                if job.guide is not None:
                    await asyncio.wrap_future(job.guide)
        except ConstraintError as error:
            raise ApiError.bad_constraint(error, constraint_param) from None
        # An idle engine takes any request, so that none is too large ever to get in.
        queued, wanted = self.runtime.engine.open_sequences, len(jobs) * body.n
        if self.max_queued is not None and queued and queued + wanted > self.max_queued:
            raise ApiError.busy(f"{queued} sequences are running or waiting")
        shape = ChatFormatter if kind is ChatBody else CompletionFormatter
        reply = shape(self.model_names[0], jobs, body, self.runtime.vocabulary)
        outputs = generate(self.runtime, jobs, body.stream)
        if body.stream:
            return _chunks(reply, outputs)
        choices = [output async for output in outputs]
        return reply.whole(sorted(choices, key=lambda choice: choice.index))

    def check_model(self, name: str | None) -> None:
        """A request may leave the model out."""
        if name and name not in self.model_names:
            message = f"the model {name!r} is not served here; this server has: {', '.join(self.model_names)}"
            raise ApiError(message, "model", "model_not_found", 404)

    def _prepare(self, data: Json, kind: type[Body]) -> tuple[Body, str, list[PreparedTask]]:
        body = validate(data, kind)
        self.check_model(body.model)
        constraint_param, tasks = body.tasks(self.defaults)
        try:
            jobs = [self.runtime.prepare(task) for task in tasks]
        except PromptTooLong as error:
            raise ApiError(str(error), "messages" if kind is ChatBody else "prompt", error.code) from None
        _check_total(jobs, body.n)
        return body, constraint_param, jobs


def _check_total(jobs: Sequence[PreparedTask], n: int) -> None:
    """Limits what a small body can ask for by multiplying."""
    copies = [n * (1 + len(job.ballot.spellings) if job.ballot else 1) for job in jobs]
    if sum(copies) > MAX_SEQUENCES:
        message = f"with probabilities, prompts times n times one more than the options must be at most {MAX_SEQUENCES}"
        raise ApiError(message, "prompt")
    if sum(count * len(job.unguided.prompt) for job, count in zip(jobs, copies, strict=True)) > MAX_HELD_TOKENS:
        message = f"the request's sequences would hold over {MAX_HELD_TOKENS:,} prompt tokens: lower n, or split it"
        raise ApiError(message, "n")


async def _chunks(reply: Formatter, outputs: AsyncGenerator[Output]) -> AsyncGenerator[Json]:
    async with aclosing(outputs):
        async for output in outputs:
            for chunk in reply.chunks(output):
                yield chunk
    for chunk in reply.last_chunks():
        yield chunk
