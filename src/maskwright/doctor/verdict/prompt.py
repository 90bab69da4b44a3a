"""The rules for `prompt`, which includes the constraint."""

from maskwright.doctor.experiments import PROMPT_CHANGES, Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.verdict.base import Verdict, seen
from maskwright.guided.errors import Unsatisfiable


def bad_constraint(findings: Findings) -> Verdict | None:
    fault = findings.constraint_fault
    if fault is None or not findings.fails_only_when_guided:
        return None
    is_told = str(fault) in findings.replay.reply.error
    reason = "The constraint itself is at fault" + ("." if is_told else f": {fault}.")
    answers = (run for run in findings.of(Kind.NO_CONSTRAINT) if run.is_well_or_cut)
    cure = next(answers, None) if isinstance(fault, Unsatisfiable) else None
    advice = f"Correct the constraint{fault.path and f' at {fault.path}'}: {fault.reason.rstrip('.')}."
    return Verdict("prompt", f"{seen(findings)} {reason}", cure, advice=advice)


def by_elimination(findings: Findings) -> Verdict | None:
    """The earlier causes must have been ruled out, not merely left untested."""
    if findings.replay.is_well or not findings.engine_is_cleared or findings.cures(Kind.PLAIN_SAMPLING):
        return None
    if findings.is_remote and (findings.prompt_differs is None or findings.template_is_wrong):
        return None
    if findings.cures(Kind.PLAIN):
        return None  # the same prompt works in plain transformers
    for cure in findings.cures(*PROMPT_CHANGES):
        reason = "The engine agrees with plain transformers, and only another prompt or schema cures it."
        return Verdict("prompt", f"{seen(findings)} {reason}", cure)
    return None
