"""Runs the doctor's experiments on a `Runtime` in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from maskwright.doctor.advice import OURS
from maskwright.doctor.experiments import MEASUREMENTS, Candidate, Ending, Experiment, Kind, Observation
from maskwright.doctor.symptoms import seen_enough
from maskwright.engine import InvalidParameter, Logprob
from maskwright.engine.request import MAX_LOGPROBS
from maskwright.guided import ConstraintError
from maskwright.guided.backends import installed_backends
from maskwright.guided.backends.offload import CompilerBusy
from maskwright.guided.errors import CompilerUnavailable
from maskwright.guided.protocol import Guide
from maskwright.runtime import Delta, Runtime, Task
from maskwright.runtime.prepared import PreparedTask
from maskwright.templates import PromptError

_TRACED = (Kind.REPLAY, Kind.BACKEND, Kind.BACKEND_ALONE, *MEASUREMENTS)


class LocalServer:
    """The runtime may be serving others. Experiments obey its queue limit, and stay out of its request metrics."""

    is_remote = False
    advice = OURS

    def __init__(self, runtime: Runtime) -> None:
        self.backends: Sequence[str] = installed_backends()
        self.default_backend: str | None = runtime.backend
        self.context: int | None = runtime.info.max_model_len
        self.stop_ids: frozenset[int] | None = frozenset(runtime.vocabulary.stop_ids)
        # On SmolLM2, rounding gives under 1e-7 in float32 and 0.001 in bfloat16; a position off by one gives 0.001.
        self.tolerance: float | None = 1e-4 if runtime.info.dtype == "float32" else 1e-2
        if runtime.info.is_quantized:  # int4 gives about 0.1, and int8 0.001
            self.tolerance = 0.5 if runtime.info.config.quantization == "int4" else 0.05
        self._runtime = runtime

    def sampling(self, task: Task) -> Mapping[str, Any]:
        return self._runtime.inputs.sampling(task)

    def render(self, experiment: Experiment) -> None:
        return None

    def guide(self, task: Task) -> Guide | None:
        try:
            return self._runtime.prepare(task).request().guide
        except (ConstraintError, InvalidParameter):
            return None

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        """Raises `InvalidParameter` or `PromptError` if the request itself is malformed."""
        # One refusal would stop a whole generation, so those are found first. All guides compile at once.
        prepared = [self._prepare(experiment) for experiment in experiments]
        refusals = [_refusal(each) for each in prepared]
        accepted = [
            (task, experiment.patience)
            for task, experiment, refusal in zip(prepared, experiments, refusals, strict=True)
            if isinstance(task, PreparedTask) and refusal is None
        ]
        observations = iter(self._generate([task for task, _ in accepted], [patience for _, patience in accepted]))
        return [refusal or next(observations) for refusal in refusals]

    def _prepare(self, experiment: Experiment) -> PreparedTask | Observation:
        task = experiment.task
        logprobs = MAX_LOGPROBS if experiment.kind in _TRACED else None
        try:
            prepared = self._runtime.prepare(replace(task, sampling={**task.sampling, "logprobs": logprobs}))
        except (ConstraintError, InvalidParameter, PromptError) as error:
            if experiment.kind == Kind.REPLAY:
                raise
            return Observation("refused", error=str(error))
        return replace(prepared, scorer=None)  # no verdict reads the options' probabilities

    def _generate(self, tasks: Sequence[PreparedTask], patience: Sequence[int]) -> list[Observation]:
        """A reply is aborted as soon as `seen_enough` says so, and then has no `finish`."""
        deltas: list[list[Delta]] = [[] for _ in tasks]
        texts, answered = [""] * len(tasks), [0] * len(tasks)
        with self._runtime.start(tasks, record_stats=False) as generation:
            for delta in generation:
                index = delta.index
                deltas[index].append(delta)
                texts[index] += delta.text
                # The engine bounds the reasoning, so only the answer's tokens count against the patience.
                answered[index] += sum(not token.is_reasoning for token in delta.tokens)
                if seen_enough(texts[index], answered[index], patience[index]):
                    generation.abort(index)
        replies = map(Delta.join, deltas)
        return [_observation(task, reply, *_ending(reply)) for task, reply in zip(tasks, replies, strict=True)]


def _refusal(task: PreparedTask | Observation) -> Observation | None:
    """Waits for the task's guide."""
    if isinstance(task, Observation):
        return task
    error = task.guide.exception() if task.guide else None
    if isinstance(error, CompilerUnavailable | CompilerBusy):
        raise error  # it says nothing about the request, so no verdict may rest on it
    return None if error is None else _observation(task, Delta(0), "refused", str(error))


def _ending(reply: Delta) -> tuple[Ending, str]:
    if reply.finish is None:
        return "abandoned", ""
    if error := reply.finish.error:
        return "error", f"{error.code}: {error}"
    return "length" if reply.finish.reason == "length" or reply.finish.closed_early else "stop", ""


def _observation(task: PreparedTask, reply: Delta, ending: Ending, error: str) -> Observation:
    prompt = tuple(task.unguided.prompt)
    tokens = tuple(_candidate(token.logprob, token.forced) for token in reply.tokens if token.logprob)
    reasoning_tokens = sum(token.is_reasoning for token in reply.tokens)
    warnings = reply.finish.warnings if reply.finish else ()
    return Observation(ending, reply.text, tokens, error, task.backend, prompt, len(prompt), reasoning_tokens, warnings)


def _candidate(token: Logprob, forced: bool = False) -> Candidate:
    return Candidate(token.piece, token.token, token.logprob, tuple(map(_candidate, token.top)), forced)
