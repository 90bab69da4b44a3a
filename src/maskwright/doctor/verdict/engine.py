"""The rules for `model` and `engine`."""

from maskwright.doctor.experiments import Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.verdict.base import Verdict, seen
from maskwright.doctor.verdict.inconclusive import next_step


def bad_checkpoint(findings: Findings) -> Verdict | None:
    if not findings.reference_is_finite:
        reason = "gives NaN or infinite logits"
    elif findings.reference_is_noise and (not findings.replay.is_well or findings.engine_fault):
        reason = "gives noise"
    else:
        return None
    return Verdict("model", f"{seen(findings)} Plain transformers {reason} too: the checkpoint is at fault.")


def disagrees(findings: Findings) -> Verdict | None:
    fault = findings.engine_fault
    if fault is None:
        return None
    allowed = findings.limits(fault).kl
    if fault.comparison is None or fault.model_failed:
        reason = "The server's model fails where plain transformers does not."
    elif fault.comparison.kl is not None and not fault.comparison.kl <= allowed:
        gap = f"a mean KL of {fault.comparison.kl:.2g} nats, where {allowed:g} is allowed"
        reason = f"The server disagrees with plain transformers on the same tokens, by {gap}."
    else:
        reason = "On the same tokens, the server's greedy choices are not those of plain transformers."
    if findings.is_remote and not fault.model_failed:
        rounded = "Weights of under 4 bits" if findings.allows_rounding else "A quantized KV cache"
        reason += f" {rounded}, other weights than the reference's, or a penalty in its settings would look the same."
    # The reference run has a small max_tokens, so truncation does not count against it.
    plain = next((run for run in findings.of(Kind.PLAIN) if run.is_well_or_cut), None)
    return Verdict("engine", f"{seen(findings)} {reason}", plain, advice=findings.advice.engine)


def fails_probe(findings: Findings) -> Verdict | None:
    """A server that outputs noise proves no fix: a token mask turns noise into valid JSON too."""
    if findings.engine_is_cleared or not findings.probe_is_wrong:
        return None
    reason = "The server also fails a probe that any language model passes, so the engine or the model is at fault."
    return Verdict("inconclusive", f"{seen(findings)} {reason} {next_step(findings)}")
