"""Experiments on an engine in this process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch

from maskwright.doctor.experiments import MEASUREMENTS, Candidate, Ending, Experiment, Kind, Observation
from maskwright.doctor.symptoms import seen_enough
from maskwright.engine import InvalidParameter, Logprob, Output
from maskwright.engine.request import MAX_LOGPROBS
from maskwright.guided import ConstraintError
from maskwright.guided.backends import installed_backends
from maskwright.guided.protocol import Guide
from maskwright.runtime import PreparedTask, Task
from maskwright.runtime.runtime import Runtime
from maskwright.templates import PromptError

_TRACED = (Kind.REPLAY, Kind.BACKEND, Kind.BACKEND_ALONE, *MEASUREMENTS)


class LocalServer:
    """A runtime, which may be serving others meanwhile."""

    is_remote = False

    def __init__(self, runtime: Runtime) -> None:
        self.backends: Sequence[str] = installed_backends()
        self.default_backend: str | None = runtime.backend
        self.context: int | None = runtime.engine.max_model_len
        self.stop_ids: frozenset[int] | None = frozenset(runtime.vocabulary.stop_ids)
        # On SmolLM2, rounding gives under 1e-7 in float32 and 0.001 in bfloat16; a position off by one gives 0.001.
        self.tolerance = 1e-4 if runtime.engine.dtype == torch.float32 else 1e-2
        if runtime.engine.config.quantization:
            self.tolerance = 0.05
        self._runtime = runtime

    def sampling(self, task: Task) -> Mapping[str, Any]:
        return {**self._runtime.sampling_defaults, **task.sampling}

    def guide(self, task: Task) -> Guide | None:
        try:
            return self._runtime.prepare(task).request().guide
        except (ConstraintError, InvalidParameter):
            return None

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        """Raises `InvalidParameter` or `PromptError` if the request itself is malformed."""
        prepared = [self._prepare(experiment) for experiment in experiments]  # so that all compile at once
        jobs = {index: job for index, job in enumerate(prepared) if isinstance(job, PreparedTask)}
        replies = {index: reply for index, reply in enumerate(prepared) if isinstance(reply, Observation)}
        for index, job in list(jobs.items()):
            if job.guide is not None and (error := job.guide.exception()):
                replies[index] = _reply(job, Output(0), "refused", str(error))
                del jobs[index]
        replies |= self._generate(jobs, [experiment.patience for experiment in experiments])
        return [replies[index] for index in range(len(experiments))]

    def _prepare(self, experiment: Experiment) -> PreparedTask | Observation:
        task = experiment.task
        logprobs = MAX_LOGPROBS if experiment.kind in _TRACED else None
        try:
            return self._runtime.prepare(replace(task, sampling={**task.sampling, "logprobs": logprobs}))
        except (ConstraintError, InvalidParameter, PromptError) as error:
            if experiment.kind == Kind.REPLAY:
                raise
            return Observation("refused", error=str(error))

    def _generate(self, jobs: Mapping[int, PreparedTask], patience: Sequence[int]) -> dict[int, Observation]:
        arrivals: SimpleQueue[tuple[int, Output]] = SimpleQueue()
        so_far = dict.fromkeys(jobs, Output(0))
        replies: dict[int, Observation] = {}
        splitters = {index: job.splitter() for index, job in jobs.items()}
        answered = dict.fromkeys(jobs, 0)  # the engine bounds the reasoning, so only the answer tries our patience

        def send(index: int, output: Output) -> None:
            arrivals.put((index, output))

        with ExitStack() as cleanup:
            aborts = {}
            for index, job in jobs.items():
                cleanup.callback(self._runtime.release, job)
                aborts[index] = self._runtime.engine.submit(job.request(), partial(send, index))
                cleanup.callback(aborts[index])
            while len(replies) < len(jobs):
                index, news = arrivals.get()
                if index in replies:
                    continue
                output = so_far[index] = Output.join([so_far[index], news])
                answered[index] += len(news.token_ids) - splitters[index].feed(news).reasoning_tokens
                if output.finished:
                    replies[index] = _finished(jobs[index], jobs[index].review(output))
                elif seen_enough(output.text, answered[index], patience[index]):
                    aborts[index]()
                    replies[index] = _reply(jobs[index], output, "abandoned")
        return replies


def _finished(job: PreparedTask, output: Output) -> Observation:
    if output.error is not None:
        return _reply(job, output, "error", f"{output.error.code}: {output.error}")
    return _reply(job, output, "stop" if output.finish_reason == "stop" and not output.closed_early else "length")


def _reply(job: PreparedTask, output: Output, ending: Ending, error: str = "") -> Observation:
    prompt = tuple(job.unguided.prompt)
    tokens = tuple(map(_candidate, output.logprobs, output.forced))
    thought = job.splitter().feed(output).reasoning_tokens
    return Observation(ending, output.text, tokens, error, job.backend, prompt, len(prompt), thought)


def _candidate(token: Logprob, forced: bool = False) -> Candidate:
    return Candidate(token.piece, token.token, token.logprob, tuple(map(_candidate, token.top)), forced)
