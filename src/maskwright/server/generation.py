"""Carries the engine's outputs from its thread to the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from maskwright.engine import Output, Request
from maskwright.runtime import Job

if TYPE_CHECKING:
    from maskwright.runtime.runtime import Runtime


async def generate(runtime: "Runtime", jobs: Sequence[Job], stream: bool) -> AsyncGenerator[Output]:
    """The outputs of `jobs`, whose guides are ready, with choices numbered through all of them.

    Without `stream`, each choice comes once, joined. A choice that fails raises its error.
    Closing the generator, for whatever reason, frees the sequences.
    """
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[tuple[Job, Output, Output | None]] = asyncio.Queue()
    so_far: defaultdict[int, list[Output]] = defaultdict(list)  # only the engine's thread touches it

    def on_output(job: Job, first_index: int, output: Output) -> None:
        output = replace(output, index=first_index + output.index)
        so_far[output.index].append(output)
        whole = Output.join(so_far.pop(output.index)) if output.finished else None
        if stream or whole:  # waking the loop for every token would take the GIL from the engine for nothing
            with suppress(RuntimeError):  # the loop has closed, and nobody is left to tell
                loop.call_soon_threadsafe(arrivals.put_nowait, (job, output, whole))

    with ExitStack() as cleanup:
        unfinished = 0
        for job in jobs:
            if unfinished:
                await asyncio.sleep(0)  # thousands of prompts take seconds to submit, and others have their turns
            cleanup.callback(runtime.release, job)
            cleanup.callback(runtime.engine.submit(job.request(), partial(on_output, job, unfinished)).abort)
            unfinished += job.unguided.params.n
        while unfinished:
            job, output, whole = await arrivals.get()
            if whole is not None:
                unfinished -= 1
                whole = await asyncio.to_thread(job.review, whole)
                if job.ballot is not None and (requests := job.scoring(whole)):
                    whole = job.ballot.count(whole, await _outputs_of(runtime, requests))
                if whole.error is not None:
                    raise whole.error
                for warning in whole.warnings:
                    runtime.metrics.warnings.labels(warning.code).inc()
                output = (
                    replace(output, warnings=whole.warnings, probabilities=whole.probabilities) if stream else whole
                )
            yield output


async def _outputs_of(runtime: "Runtime", requests: Sequence[Request]) -> list[Output]:
    """Each request's one choice, joined."""
    results: list[Future[Output]] = [Future() for _ in requests]

    def on_output(result: Future[Output], so_far: list[Output], output: Output) -> None:
        so_far.append(output)
        if output.finished and result.set_running_or_notify_cancel():
            result.set_result(Output.join(so_far))

    with ExitStack() as cleanup:
        for request, result in zip(requests, results, strict=True):
            cleanup.callback(runtime.engine.submit(request, partial(on_output, result, [])).abort)
        return [await asyncio.wrap_future(result) for result in results]
