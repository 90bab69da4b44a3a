"""The rule for `healthy`."""

from maskwright.doctor.experiments import Kind
from maskwright.doctor.findings import STRICT_TOLERANCE, Findings
from maskwright.doctor.results import Result
from maskwright.doctor.verdict.base import Verdict

_NEAR_TIE = 1.0
"""The gap between two logprobs, in nats, within which rounding decides."""


def healthy(findings: Findings) -> Verdict | None:
    if not findings.replay.is_well or (findings.template_is_wrong and not _is_harmless(findings)):
        return None
    fits = "" if findings.replay.backend is None else ", fits its constraint"
    if not findings.engine_is_cleared:
        summary = f"The reply ends by itself{fits} and is not empty, blank or looping. The engine was not checked."
    elif findings.is_blurred:
        summary = (
            f"The reply ends by itself{fits} and agrees with plain transformers as far as quantized weights do. "
            f"If the server's are not quantized, run again with --tolerance {STRICT_TOLERANCE:g}."
        )
    else:
        summary = f"The reply ends by itself{fits} and agrees with plain transformers."
    if findings.template_is_wrong:
        summary += " The server's chat template seems not to be the model's own, which may harm other replies."
    if findings.doubts:
        summary = f"The server works, but the record may be wrong: {findings.doubts[0].rstrip('?')}. {summary}"
    return Verdict("healthy", summary)


def _is_harmless(findings: Findings) -> bool:
    """A different prompt is not a fault if the model's own template gives the same reply, or a worse one."""
    own = findings.own_template_run
    if own is None:
        return findings.has_remote_tools  # no such run can be made
    if own.kind == Kind.PLAIN_TEMPLATE and not any(map(_leaves_the_reference, findings.of(Kind.FREE))):
        return True  # the reference samples and rounds in its own way, so its text may differ on any prompt
    if own.is_only_cut:
        return own.experiment.has_room
    return not own.is_well or own.says_the_same(findings.replay)


def _leaves_the_reference(run: Result) -> bool:
    return run.comparison is None or max(run.comparison.regret, run.comparison.stop_regret) > _NEAR_TIE
