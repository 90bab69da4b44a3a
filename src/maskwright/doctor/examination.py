"""Runs rounds of experiments until a verdict is reached."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from maskwright.doctor.experiments import (
    MEASUREMENTS,
    UNNAMED_BACKEND,
    Candidate,
    Case,
    Experiment,
    Kind,
    Observation,
    Subject,
)
from maskwright.doctor.findings import Comparison, Findings, Result
from maskwright.doctor.masks import walk
from maskwright.doctor.plan import Plan
from maskwright.doctor.report import Diagnosis, diagnosis, quote
from maskwright.doctor.symptoms import symptoms
from maskwright.doctor.trace import piece_text, trace
from maskwright.doctor.values import doubts
from maskwright.doctor.verdict import judge
from maskwright.guided import backend_name
from maskwright.guided.protocol import Guide
from maskwright.templates import PromptError

if TYPE_CHECKING:
    from maskwright.doctor.reference import Reference

Progress = Callable[[str], None]
"""Called with a message at the start of each round. It may raise to cancel the diagnosis."""

SAMPLES = 3
"""A sampled request without a seed runs with this many seeds, the same ones in every experiment."""

_REFERENCE_FAILURES = (RuntimeError, IndexError)  # out of memory, or past the model's last position
_PROMPT_FIELDS = ("tools", "functions", "documents", "reasoning_effort", "chat_template", "suffix")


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
        self.findings = Findings(is_remote=subject.is_remote, tolerance=subject.tolerance, notes=notes)
        self.stop_ids = reference.stop_ids if reference else ()

    def run(self) -> Diagnosis:
        plan = self._plan()
        for experiments in plan.rounds():
            done = {result.experiment.label for result in self.findings.results}
            self._round([each for each in experiments if each.label not in done])
            verdict = judge(self.findings)
            if verdict.name != "inconclusive" or self._is_hopeless():
                break
        self._round(list(plan.fixes(verdict)))
        if self.findings.replay.is_well:
            self.findings.doubts = doubts(self.case.task, self.findings.replay.reply)
        verdict = judge(self.findings)
        guide = None if self.findings.replay.reply.ending == "refused" else self.subject.guide(self.case.task)
        self._note_prompt()
        if guide is not None and verdict.name == "guide" and verdict.cure is not None:
            self._note_refusal(guide, verdict.cure.reply.tokens[verdict.cure.reply.reasoning_tokens :])
        return diagnosis(verdict, self.findings, trace(self.findings, guide, self.stop_ids))

    def _plan(self) -> Plan:
        task, as_chat = self.case.task, None
        if self.reference is not None:
            self.findings.reference_loss = self.reference.probe_loss
            if not self.reference.is_exact:
                self.findings.tolerance = max(self.findings.tolerance, 1e-2)
            try:
                self.findings.own_prompt = self._own_prompt(self.reference)
                as_chat = self.reference.as_chat(task)
            except PromptError as error:
                self.findings.notes.append(f"The template was not checked: {error}")
        return Plan(task, self.subject, self.findings, self.stop_ids, as_chat)

    def _own_prompt(self, reference: "Reference") -> tuple[int, ...]:
        task = self.case.task
        for name in _PROMPT_FIELDS:
            if self.case.body.get(name) and (name != "tools" or self.subject.is_remote):
                raise PromptError(f"each server renders {name} in its own way", name)
        if self.subject.is_remote and task.options.hint is True:
            raise PromptError("the hint comes and goes with the constraint", "guided_options.hint")
        # A remote server's template is checked on a request without the constraint, and so without a hint.
        prompt = reference.prompt(
            replace(task, constraint=None) if self.subject.is_remote else task, self.subject.context
        )
        if not prompt or not all(0 <= token < reference.size for token in prompt):
            raise PromptError("the prompt is empty, or holds tokens that the reference lacks", "prompt")
        return prompt

    def _is_hopeless(self) -> bool:
        """Whether every run failed or the server outputs noise, so that more experiments would prove nothing."""
        is_down = all(result.reply.ending == "error" for result in self.findings.results)
        return is_down or (self.findings.probe_is_wrong and not self.findings.engine_is_cleared)

    def _round(self, experiments: Sequence[Experiment]) -> None:
        if not experiments:
            return
        self.progress(f"trying: {'; '.join(dict.fromkeys(each.label for each in experiments))}")
        groups = [self._samples(experiment) for experiment in experiments]
        served = iter(self.subject.run([each for group in groups for each in group if each.kind != Kind.PLAIN]))
        for group in groups:
            replies = [self._plain(each) if each.kind == Kind.PLAIN else next(served) for each in group]
            results = list(map(self._result, group, replies))
            result = next((result for result in results if not result.is_well), results[0])
            self.findings.results.append(replace(result, comparison=self._compare(result)))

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
        task = experiment.task
        if self.reference is not None and self.subject.is_remote:
            reply = self.reference.identify(reply)
            if experiment.kind in (Kind.PROBE, Kind.FREE_OWN) and not reply.failed:
                sent = self.reference.prompt(task)
                if reply.prompt_ids is not None or reply.prompt_tokens == len(sent):
                    reply = replace(reply, prompt_ids=sent)
        found = symptoms(reply, task.constraint, self.stop_ids)
        return Result(experiment, reply, found, self._backend(experiment, reply))

    def _backend(self, experiment: Experiment, reply: Observation) -> str | None:
        if not experiment.task.is_guided:
            return None
        if experiment.kind == Kind.PLAIN:
            return "native"
        name = experiment.task.backend
        if name is not None and not self.subject.is_remote:
            with suppress(ValueError):
                return backend_name(name)
        return name or reply.backend or self.subject.default_backend or UNNAMED_BACKEND

    def _compare(self, result: Result) -> Comparison | None:
        if self.reference is None or result.kind not in (Kind.REPLAY, *MEASUREMENTS):
            return None
        prompt = result.reply.prompt_ids or (None if result.kind == Kind.PROBE else self.findings.own_prompt)
        if prompt is None or (result.reply.failed and self.subject.is_remote):
            return None
        try:
            return self.reference.compare(prompt, result.reply, is_greedy=result.kind in MEASUREMENTS)
        except _REFERENCE_FAILURES as error:
            self.findings.notes.append(f"Plain transformers could not score {result.kind.value!r}: {error}")
            return None

    def _note_prompt(self) -> None:
        own, used = self.findings.own_prompt, self.findings.replay.reply.prompt_ids
        if self.reference is None or own is None or not self.findings.prompt_differs:
            return
        if used is not None:
            shared = next(index for index, (a, b) in enumerate(zip_longest(own, used)) if a != b)
            theirs, ours = (quote(self.reference.spell(prompt[shared:])) for prompt in (used, own))
            note = f"From token {shared}, the server's prompt reads {theirs}, and the model's own {ours}."
        elif (count := self.findings.of(Kind.FREE)[0].reply.prompt_tokens) not in (None, len(own)):
            note = f"The server's prompt has {count} tokens, and the model's own has {len(own)}."
        else:
            note = "The server's reply is not what the reference writes after the model's own prompt."
        self.findings.notes.append(note)

    def _note_refusal(self, guide: Guide, tokens: Sequence[Candidate]) -> None:
        """Notes the first token of the fixed reply that the faulty guide's mask rejects."""
        blamed = self.findings.replay.backend
        for index, (token, mask) in enumerate(zip(tokens, walk(guide, tokens), strict=False)):
            if token.id is not None and not mask[token.id]:
                refused = quote(piece_text(token))
                self.findings.notes.append(f"{blamed} refuses token {index} of the valid reply, {refused}.")
                return
