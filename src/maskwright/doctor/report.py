"""The public `Diagnosis` result, and the wording of its evidence."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from maskwright.doctor.experiments import MEASUREMENTS, ON_REFERENCE, Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.results import Result
from maskwright.doctor.symptoms import Symptom
from maskwright.doctor.trace import Step, Trace
from maskwright.doctor.verdict import Name, Verdict
from maskwright.engine.sequences.repetition import place_in_json

DOUBTFUL = "doubtful"
"""The outcome of a remark which says that a value may be wrong."""
_QUOTED_CHARS = 80


class Evidence(NamedTuple):
    """An experiment's outcome; or, with no `experiment`, a remark."""

    finding: str
    experiment: str | None = None
    backend: str | None = None
    outcome: str | None = None
    """The finding in a word or two."""
    ok: bool | None = None
    """None where the experiment shows nothing either way."""
    text: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """The doctor's result. `fix` is a change that says whether it was tried, or None if none was found."""

    verdict: Name
    summary: str
    fix: str | None
    backends: tuple[str, ...]
    """The backends at fault."""
    evidence: tuple[Evidence, ...] = field(repr=False)
    _trace: Trace = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints and `/v1/diagnose` returns."""
        head = {"verdict": self.verdict, "summary": self.summary, "fix": self.fix, "backends": list(self.backends)}
        return head | {"evidence": [each._asdict() for each in self.evidence]}

    def to_html(self) -> str:
        """Returns a self-contained HTML report."""
        from maskwright.doctor.page import page  # it imports this module

        return page(self, self._trace)


class Table(NamedTuple):
    """The evidence by experiment and backend. Unconstrained experiments are in the column None."""

    columns: list[str | None]
    rows: dict[str, dict[str | None, Evidence]]

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Table":
        rows: dict[str, dict[str | None, Evidence]] = {}
        for each in diagnosis.evidence:
            if each.experiment is not None:
                rows.setdefault(each.experiment, {})[each.backend] = each
        columns = dict.fromkeys(backend for row in rows.values() for backend in row)
        return cls(sorted(columns, key=lambda backend: backend is None), rows)


def diagnosis(verdict: Verdict, findings: Findings, trace: Trace) -> Diagnosis:
    evidence = [_evidence(result, findings) for result in findings.of(*Kind)]
    evidence += (Evidence(doubt, outcome=DOUBTFUL, ok=False) for doubt in findings.doubts)
    evidence += map(Evidence, [*findings.notes, *_remarks(findings, trace)])
    return Diagnosis(verdict.name, verdict.summary, _fix(verdict, findings), verdict.backends, tuple(evidence), trace)


def quote(text: str) -> str:
    """The start of a model's text, on one line."""
    return repr(text[:_QUOTED_CHARS]) + "..." * (len(text) > _QUOTED_CHARS)


def _fix(verdict: Verdict, findings: Findings) -> str | None:
    if (cure := verdict.cure) is None:
        return verdict.advice and f"{verdict.advice} This was not tried."
    change, text = cure.experiment.change, quote(cure.reply.text)
    if cure.kind in ON_REFERENCE:
        return f"{change} This was not tried, but the reference gave {text}"
    is_raw = cure.kind == Kind.OWN_TEMPLATE and findings.is_remote and findings.prompt_differs
    return f"{change} Tried{' as a raw prompt' if is_raw else ''}, it gave {text}"


def _evidence(result: Result, findings: Findings) -> Evidence:
    outcome, ok, finding = _outcome(result, findings)
    backend = findings.replay.backend if result.kind == Kind.UNKNOWN_BACKEND else result.backend
    return Evidence(finding, result.experiment.label, backend, outcome, ok, result.reply.text)


def _outcome(result: Result, findings: Findings) -> tuple[str, bool | None, str]:
    reply = result.reply
    if result.kind == Kind.UNKNOWN_BACKEND:
        if reply.failed:
            return "refused", None, f"The server refuses a backend that does not exist: {reply.error}"
        return "accepted", None, "The server accepts a backend that does not exist, so it may ignore the field."
    if reply.failed:
        shows_nothing = reply.ending == "refused" and result.kind != Kind.REPLAY
        return reply.ending, None if shows_nothing else False, f"The request {result.symptoms[0]}: {reply.error}"
    if result.kind in MEASUREMENTS:
        return _measurement(result, findings)
    if result.kind in (Kind.COUNT, Kind.REWORDED):
        if reply.prompt_tokens is None:
            return "no usage", None, "The server does not count the prompt's tokens."
        return f"{reply.prompt_tokens} tokens", None, f"The server counts {reply.prompt_tokens} tokens in the prompt."
    if result.kind == Kind.PROSE:
        if Symptom.INVALID in result.symptoms:
            return "ignored", False, "Under the constraint, the server writes prose when the prompt asks for it."
        return "ok", True, "The constraint keeps the server from writing prose."
    if not findings.took_effect(result):
        return "no proof", None, "Nothing shows that the server made this change, so it does not count."
    if result.is_well:
        return "ok", True, "The reply ends by itself and shows no symptom."
    if result.kind == Kind.PLAIN and result.is_only_cut and findings.engine_fault:
        return "starts well", True, "The start of the reply shows no symptom."
    return result.symptoms[0].name.lower(), False, f"The reply {' and '.join(result.symptoms)}."


def _measurement(result: Result, findings: Findings) -> tuple[str, bool | None, str]:
    comparison = result.comparison
    if comparison is None and (result.kind != Kind.PROBE or result.reply.prompt_tokens is None):
        return "not scored", None, "There is no reference, or nothing shows which tokens the server read."
    if comparison is None:
        if findings.probe_is_wrong:
            return "wrong", False, "The server does not continue a simple list of JSON records."
        return "ok", True, "The server's answer to a simple list of JSON records is plausible."
    if not comparison.finite:
        return "NaN", False, "Plain transformers gives NaN or infinite logits here."
    if result.kind == Kind.ONE_TOKEN:
        if comparison.drift is None:
            return "no logprobs", None, "Without logprobs, the weights may be quantized for all that can be told."
        drift = f"Logprobs differ by up to {comparison.drift:.2g} where only the weights matter"
        return f"off by {comparison.drift:.1g}", None, f"{drift}, so a KL of {findings.tolerance:g} is allowed."
    if result.kind in (Kind.FREE, Kind.CHAT_PROBE) and findings.counts.differ_in(result):
        count = f"The server's prompt has {result.extra_tokens:+} tokens against the model's own."
        return f"{result.extra_tokens:+} tokens", False if findings.template_is_wrong else None, count
    if comparison.passes_stop:
        return "runs on", False, "The server goes on where plain transformers is sure to stop."
    if findings.stops_early(result) and not findings.disagrees(result):
        return "ends early", False, "The server stops where plain transformers is sure to go on."
    agrees = not findings.disagrees(result)
    if comparison.kl is None:
        regret = max(comparison.regret, comparison.stop_regret)
        gap = f"The server gave no logprobs; its worst greedy step is {regret:.2g} nats below the best"
        return "agrees" if agrees else "differs", agrees, f"{gap} of plain transformers."
    allowed = findings.limits(result).kl
    gap = f"The mean KL from plain transformers is {comparison.kl:.2g} nats, and {allowed:g} is allowed."
    return f"KL {comparison.kl:.1g}", agrees, gap


def _remarks(findings: Findings, trace: Trace) -> list[str]:
    remarks = []
    replay = findings.replay
    if replay in findings.same_token_runs and replay.comparison and replay.comparison.kl is not None:
        remarks.append(f"On the reply's own tokens, the mean KL from plain transformers is {replay.comparison.kl:.2g}.")
    if findings.reference_is_noise:
        remarks.append(f"The reference's loss on a trivial probe is {findings.reference_loss:.1f} nats a token: noise.")
    return [*remarks, *_onset(trace), *_early_quote(trace), *_respacing(trace)]


def _onset(trace: Trace) -> Iterator[str]:
    if trace.onset is not None and trace.onset < len(trace.steps):
        step = trace.steps[trace.onset]
        refusal = f", where {_refusal(step)}" if step.was_overruled else ""
        yield f"The trouble began at {_position(trace, trace.onset)}, {quote(step.text)}{refusal}."


def _early_quote(trace: Trace) -> Iterator[str]:
    """Reports an unescaped quote that ended a string early. The reply is valid JSON, but the text is cut."""
    for index, step in enumerate(trace.steps):
        if step.was_overruled and (step.refused or "").lstrip()[:1].isalnum():
            before = trace.json_before(index)
            if before.endswith('"') and not _ends_in_string(before):
                yield f"A quote ended a string in mid-sentence: at {_position(trace, index)}, {_refusal(step)}."
                return


def _respacing(trace: Trace) -> Iterator[str]:
    displaced = ((index, trace.json_before(index)) for index, step in enumerate(trace.steps) if step.respaced > 0.5)
    if indices := [index for index, before in displaced if before and not _ends_in_string(before)]:
        step = trace.steps[indices[0]]
        yield (
            f"The guide's whitespace displaced most of the probability at {len(indices)} of {len(trace.steps)} tokens, "
            f"which can change what the model says. At {_position(trace, indices[0])}, {step.respaced:.2f} went to "
            f"other spacing than {quote(step.text)}, and {_refusal(step)}."
        )


def _position(trace: Trace, index: int) -> str:
    field = place_in_json(trace.json_before(index))
    return f"token {index}" + (field and f" (in {field})")


def _refusal(step: Step) -> str:
    return f"the mask refused {quote(step.refused or '')} (probability {step.refused_probability:.2f})"


def _ends_in_string(json_text: str) -> bool:
    return re.sub(r"\\.", "", json_text).count('"') % 2 == 1
