"""Carries the engine's outputs from its thread to the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from maskwright.engine import Output, Request, RequestShare
from maskwright.runtime import PreparedTask
from maskwright.server.errors import ApiError

if TYPE_CHECKING:
    from maskwright.engine.engine import Engine
    from maskwright.runtime.runtime import Runtime

MAX_UNSENT = 500_000
"""Logprobs, and a stream's chunks, that wait for one request's client. Each takes some hundred bytes."""


async def generate(runtime: "Runtime", jobs: Sequence[PreparedTask], stream: bool) -> AsyncGenerator[Output]:
    """The outputs of `jobs`, whose guides are ready, with choices numbered through all of them.

    Without `stream`, each choice comes once, joined. A choice that fails raises its error.
    Closing the generator, for whatever reason, frees the sequences.
    """
    account = RequestShare()
    job_of = [job for job in jobs for _ in range(job.unguided.params.n)]
    with closing(_Relay(runtime.engine, account, stream)) as relay, ExitStack() as cleanup:
        for job in jobs:
            cleanup.callback(runtime.release, job)
            await relay.submit(job.request())
        async for output, whole in relay:
            if whole is not None:
                whole = await _conclude(runtime, job_of[whole.index], whole, account)
                output = replace(output, warnings=whole.warnings, probabilities=whole.probabilities)
            yield output


async def _conclude(runtime: "Runtime", job: PreparedTask, whole: Output, account: RequestShare) -> Output:
    """A whole choice after its final check, with its probabilities if they were asked for."""
    whole = await asyncio.to_thread(job.review, whole)
    if job.ballot is not None and (requests := job.scoring(whole)):
        with closing(_Relay(runtime.engine, account, stream=False)) as relay:
            for request in requests:
                await relay.submit(request)
            scored = [output async for output, _ in relay]
        whole = job.ballot.count(whole, sorted(scored, key=lambda output: output.index))
    if whole.error is not None:
        raise whole.error
    for warning in whole.warnings:
        runtime.metrics.warnings.labels(warning.code).inc()
    return whole


class _Relay:
    """Runs requests, and yields each output to pass on. A choice's last comes with all of them, joined."""

    def __init__(self, engine: "Engine", account: RequestShare, stream: bool) -> None:
        self._engine, self._account, self._stream = engine, account, stream
        self._loop = asyncio.get_running_loop()
        self._arrivals: asyncio.Queue[tuple[Output, Output | None] | ApiError] = asyncio.Queue()
        self._aborts = ExitStack()
        self._unfinished = 0
        self._sent = 0
        # Only the engine's thread changes these two.
        self._made = 0
        self._so_far: defaultdict[int, list[Output]] = defaultdict(list)

    async def submit(self, request: Request) -> None:
        if self._unfinished:
            await asyncio.sleep(0)  # thousands of prompts take seconds to submit, and others have their turns
        self._aborts.callback(self._engine.submit(request, partial(self._on_output, self._unfinished), self._account))
        self._unfinished += request.params.n

    def close(self) -> None:
        self._aborts.close()

    def __aiter__(self) -> "_Relay":
        return self

    async def __anext__(self) -> tuple[Output, Output | None]:
        if not self._unfinished:
            raise StopAsyncIteration
        if isinstance(arrival := await self._arrivals.get(), ApiError):
            raise arrival
        output, whole = arrival
        self._unfinished -= whole is not None
        self._sent += self._weight(output) if self._stream else 0
        return arrival

    def _on_output(self, first_index: int, output: Output) -> None:
        self._made += self._weight(output)
        if self._made - self._sent > MAX_UNSENT:
            self._call_soon(self._overflow)
            return
        output = replace(output, index=first_index + output.index)
        self._so_far[output.index].append(replace(output, logprobs=()) if self._stream else output)
        whole = Output.join(self._so_far.pop(output.index)) if output.finished else None
        if self._stream:
            self._call_soon(partial(self._arrivals.put_nowait, (output, whole)))
        elif whole:  # waking the loop for every token would take the GIL from the engine for nothing
            self._call_soon(partial(self._arrivals.put_nowait, (whole, whole)))

    def _weight(self, output: Output) -> int:
        return self._stream + sum(1 + len(logprob.top) for logprob in output.logprobs)

    def _call_soon(self, call: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
            self._loop.call_soon_threadsafe(call)

    def _overflow(self) -> None:
        """It cannot wait for the next read, which a stalled client may never make."""
        self.close()
        while not self._arrivals.empty():
            self._arrivals.get_nowait()
        if self._stream:
            error = ApiError(f"over {MAX_UNSENT:,} chunks and logprobs were waiting to be read", code="reader_too_slow")
        else:
            advice = "stream it, or lower n, max_tokens or the number of alternatives"
            error = ApiError(
                f"the reply would hold over {MAX_UNSENT:,} logprobs: {advice}", "logprobs", "reply_too_large"
            )
        self._arrivals.put_nowait(error)
