"""Runs rounds of experiments until a verdict is reached."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from maskwright.doctor.experiments import (
    MEASUREMENTS,
    ON_REFERENCE,
    RAW,
    UNNAMED_BACKEND,
    Case,
    Experiment,
    Kind,
    Observation,
    Subject,
)
from maskwright.doctor.findings import STRICT_TOLERANCE, Findings, tolerance_for
from maskwright.doctor.measurements import chat_probe
from maskwright.doctor.notes import prompt_note, refused_token_note
from maskwright.doctor.plan import Plan
from maskwright.doctor.probes import CHAT_PROBE
from maskwright.doctor.report import Diagnosis, diagnosis
from maskwright.doctor.results import Comparison, Result
from maskwright.doctor.symptoms import symptoms
from maskwright.doctor.trace import trace
from maskwright.doctor.values import constraint_fault, doubts
from maskwright.doctor.verdict import judge
from maskwright.guided import backend_name
from maskwright.templates import PromptError

if TYPE_CHECKING:
    from maskwright.doctor.reference import Reference

Progress = Callable[[str], None]
"""Called with a message at the start of each round. It may raise to cancel the diagnosis."""

SAMPLES = 3
"""A sampled request without a seed runs with this many seeds, the same ones in every experiment."""

_REFERENCE_FAILURES = (RuntimeError, IndexError)  # out of memory, or past the model's last position
_UNRENDERED_FIELDS = ("functions", "documents", "reasoning_effort", "chat_template", "suffix")


def examine(
    case: Case,
    subject: Subject,
    reference: "Reference | None" = None,
    progress: Progress = lambda message: None,
    notes: Iterable[str] = (),
) -> Diagnosis:
    """Diagnoses `case` on `subject`. `notes` go into the evidence."""
    return _Examination(case, subject, reference, progress, list(notes)).run()


class _Examination:
    def __init__(
        self, case: Case, subject: Subject, reference: "Reference | None", progress: Progress, notes: list[str]
    ) -> None:
        self.case, self.subject, self.reference, self.progress = case, subject, reference, progress
        self.findings = Findings(
            is_remote=subject.is_remote,
            tolerance=subject.tolerance or tolerance_for(None),
            notes=notes,
            is_tolerance_measured=subject.tolerance is None,
            advice=subject.advice,
        )
        self.stop_ids = reference.stop_ids if reference else ()

    def run(self) -> Diagnosis:
        plan, findings, task = self._plan(), self.findings, self.case.task
        for experiments in plan.rounds():
            self._round(experiments)
            if findings.replay.reply.failed and findings.constraint_fault is None:
                findings.constraint_fault = constraint_fault(task)
            verdict = judge(findings)
            if verdict.name != "inconclusive" or self._is_hopeless():
                break
        for fixes in plan.fixes(verdict):
            self._round(fixes)
        if findings.replay.is_well:
            findings.doubts = doubts(task, findings.replay.reply)
        verdict = judge(findings)
        guide = None if findings.replay.reply.ending == "refused" else self.subject.guide(task)
        if self.reference is not None and findings.prompt_differs and not findings.engine_fault:
            findings.notes.append(prompt_note(findings, self.subject, self.reference))
        if guide is not None and verdict.name == "guide" and verdict.cure is not None:
            findings.notes += refused_token_note(findings, guide, verdict.cure.reply)
        return diagnosis(verdict, findings, trace(findings, guide, self.stop_ids))

    def _plan(self) -> Plan:
        task, as_chat = self.case.task, None
        if self.reference is not None:
            self.findings.reference_loss = self.reference.probe_loss
            if not self.reference.is_exact:
                self.findings.tolerance = max(self.findings.tolerance, STRICT_TOLERANCE)
            try:
                if self.subject.is_remote and (chat := chat_probe(task)):
                    with suppress(PromptError):
                        self.findings.own_chat_probe = self.reference.prompt(chat)
                self.findings.own_prompt = self._own_prompt(self.reference)
                as_chat = self.reference.as_chat(task)
            except PromptError as error:
                self.findings.notes.append(f"The template was not checked: {error}")
        return Plan(task, self.subject, self.findings, self.stop_ids, as_chat)

    def _own_prompt(self, reference: "Reference") -> tuple[int, ...]:
        task = self.case.task
        for name in _UNRENDERED_FIELDS:
            if self.case.body.get(name):
                raise PromptError(f"each server renders {name} in its own way", name)
        if self.subject.is_remote and task.options.hint is True:
            raise PromptError("the hint comes and goes with the constraint", "guided_options.hint")
        # A remote server's template is checked without the tools and the constraint, and so without a hint.
        if self.subject.is_remote:
            prompt = reference.prompt(replace(task, constraint=None, tools=None))
        else:
            prompt = reference.prompt(task, self.subject.context)
        if not prompt or not all(0 <= token < reference.size for token in prompt):
            raise PromptError("the prompt is empty, or holds tokens that the reference lacks", "prompt")
        return prompt

    def _is_hopeless(self) -> bool:
        """Whether every run failed or the server outputs noise, so that more experiments would prove nothing."""
        is_down = all(result.reply.ending == "error" for result in self.findings.results)
        return is_down or (self.findings.probe_is_wrong and not self.findings.engine_is_cleared)

    def _round(self, planned: Iterable[Experiment]) -> None:
        done = {result.experiment.label for result in self.findings.results}
        if not (experiments := [each for each in planned if each.label not in done]):
            return
        self.progress(f"trying: {'; '.join(dict.fromkeys(each.label for each in experiments))}")
        groups = [self._samples(experiment) for experiment in experiments]
        served = iter(self.subject.run([each for group in groups for each in group if each.kind not in ON_REFERENCE]))
        for group in groups:
            replies = [self._plain(each) if each.kind in ON_REFERENCE else next(served) for each in group]
            results = list(map(self._result, group, replies))
            result = next((result for result in results if not result.is_well), results[0])
            self.findings.results.append(replace(result, comparison=self._compare(result)))
        self.findings.context = self.subject.context
        if (run := self.findings.first(Kind.ONE_TOKEN)) and run.comparison:
            self.findings.tolerance = tolerance_for(run.comparison.drift)

    def _samples(self, experiment: Experiment) -> list[Experiment]:
        task, sampling = experiment.task, self.subject.sampling(experiment.task)
        if sampling.get("temperature") == 0 or "seed" in sampling or experiment.kind == Kind.UNKNOWN_BACKEND:
            return [experiment]
        return [
            replace(experiment, task=replace(task, sampling={**task.sampling, "seed": seed})) for seed in range(SAMPLES)
        ]

    def _plain(self, experiment: Experiment) -> Observation:
        assert self.reference is not None
        try:
            return self.reference.generate(replace(experiment.task, sampling=self.subject.sampling(experiment.task)))
        except (PromptError, *_REFERENCE_FAILURES) as error:
            return Observation("refused", error=str(error))

    def _result(self, experiment: Experiment, reply: Observation) -> Result:
        task, kind, is_remote = experiment.task, experiment.kind, self.subject.is_remote
        extra_tokens = has_own_turns = None
        if self.reference is not None and is_remote:
            reply = self.reference.identify(reply)
            if kind in MEASUREMENTS and reply.prompt_tokens and (own := self._expected_prompt(experiment)):
                extra_tokens = reply.prompt_tokens - len(own)
                reply = replace(reply, prompt_ids=own) if kind in RAW and not extra_tokens else reply
            if kind == Kind.CHAT_PROBE:
                has_own_turns = self._has_own_turns(experiment, self.reference)
        # Of a reply to the prompt for prose, only the start says whether the constraint was read.
        judged = replace(reply, ending="length") if kind == Kind.PROSE and not reply.failed else reply
        constraint = None if task.tools and not is_remote and reply.ending != "stop" else task.constraint
        found = symptoms(judged, constraint, self.stop_ids, task.tools if is_remote else None)
        return Result(experiment, reply, found, self._backend(experiment, reply), None, extra_tokens, has_own_turns)

    def _expected_prompt(self, experiment: Experiment) -> tuple[int, ...] | None:
        assert self.reference is not None
        if experiment.kind in RAW:
            return self.reference.prompt(experiment.task)
        return self.findings.own_chat_probe if experiment.kind == Kind.CHAT_PROBE else self.findings.own_prompt

    def _backend(self, experiment: Experiment, reply: Observation) -> str | None:
        if not experiment.task.is_guided:
            return None
        if experiment.kind in ON_REFERENCE:
            return "native"
        name = experiment.task.backend
        if name is not None and not self.subject.is_remote:
            with suppress(ValueError):
                return backend_name(name)
        return name or reply.backend or self.subject.default_backend or UNNAMED_BACKEND

    def _compare(self, result: Result) -> Comparison | None:
        if self.reference is None or result.kind not in (Kind.REPLAY, *MEASUREMENTS):
            return None
        prompt = result.reply.prompt_ids or (None if result.kind in RAW else self._expected_prompt(result.experiment))
        if prompt is None or (result.reply.failed and self.subject.is_remote):
            return None
        try:
            return self.reference.compare(prompt, result.reply, is_greedy=result.kind in MEASUREMENTS)
        except _REFERENCE_FAILURES as error:
            self.findings.notes.append(f"Plain transformers could not score {result.kind.value!r}: {error}")
            return None

    def _has_own_turns(self, experiment: Experiment, reference: "Reference") -> bool | None:
        """Compares from the first user's text on, since templates differ in the date and the like before that."""
        prompt, own = self.subject.render(experiment), self.findings.own_chat_probe
        if prompt is None or own is None:
            return None
        theirs, ours = (reference.prompt_text(each).partition(CHAT_PROBE[1]["content"])[2] for each in (prompt, own))
        return theirs == ours
