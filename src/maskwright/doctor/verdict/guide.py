"""The rules for `guide`."""

from maskwright.doctor.experiments import UNNAMED_BACKEND, Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.results import Result
from maskwright.doctor.symptoms import Symptom
from maskwright.doctor.verdict.base import Verdict, seen

_STALLS = "The guide allows endless whitespace, where the model stalls when the constraint surprises it."


def ignored(findings: Findings) -> Verdict | None:
    if not findings.constraint_is_ignored:
        return None
    reason = "The server ignored the constraint: it gives plain text under it, without an error."
    if findings.template_is_wrong:
        reason += " Its chat template is not the model's own either."
    cure = next((run for run in findings.of(Kind.OTHER_FIELD) if run.is_well_or_cut), None)
    return Verdict("guide", f"{seen(findings)} {reason}", cure, (_own_backend(findings),), findings.advice.unenforced)


def cured(findings: Findings) -> Verdict | None:
    replay = findings.replay
    if replay.backend is None or replay.is_well:
        return None
    if replay.is_only_cut and findings.cures(Kind.MORE_TOKENS):
        return None  # another backend that needs fewer tokens for the same reply does not show a guide fault
    start, own = seen(findings), _own_backend(findings)
    bounded = findings.cures(Kind.WHITESPACE)
    if cure := next((cure for cure in bounded if cure.experiment.task.backend == replay.experiment.task.backend), None):
        return Verdict("guide", f"{start} {_STALLS} Bounded whitespace cures it.", cure, (own,))
    if swaps := findings.cures(Kind.BACKEND):
        if cure := next((swap for swap in swaps if swap.backend == own), None):
            reason = "The same backend cures it when it neither forces nor closes."
            return Verdict("guide", f"{start} {reason}", cure, (own,))
        cure = next(iter(findings.cures(Kind.BACKEND_ALONE)), swaps[0])
        blamed = tuple(dict.fromkeys((own, *(swap.backend for swap in _failing_swaps(findings) if swap.backend))))
        return Verdict("guide", f"{start} With only the backend changed, {cure.backend} cures it.", cure, blamed)
    if bounded:
        return Verdict("guide", f"{start} Bounded whitespace on another backend cures it.", bounded[0], (own,))
    for cure in findings.cures(Kind.PLAIN) if _only_the_guide_differs(findings) else ():
        reason = "The server's engine and prompt agree with the reference, on which the native backend cures it."
        return Verdict("guide", f"{start} {_STALLS} {reason}" if replay.stalls else f"{start} {reason}", cure, (own,))
    return None


def unenforced(findings: Findings) -> Verdict | None:
    """A remote guide that fails, or lets invalid text through, is at fault whether or not anything cures it."""
    replay, advice = findings.replay, findings.advice
    if not findings.is_remote or not findings.of(Kind.NO_CONSTRAINT):
        return None
    if findings.fails_only_when_guided:
        reason = "The constraint is valid, and without it the server answers: its guide cannot take this one."
    elif Symptom.INVALID in replay.symptoms:
        reason = "The server lets the model write what the constraint forbids, so part of it was ignored."
    elif Symptom.BAD_CALL in replay.symptoms:
        reason = "The server does not hold a call to its tool's name and parameters."
    elif Symptom.NO_CALL in replay.symptoms:
        reason = "The server ignored tool_choice."
    else:
        return None
    cure = next(iter(findings.cures(Kind.STRICT_CALL, Kind.OTHER_FIELD)), None)
    fix = advice.backend or (advice.unenforced_calls if findings.has_remote_tools else advice.unenforced)
    return Verdict("guide", f"{seen(findings)} {reason}", cure, (_own_backend(findings),), fix)


def _only_the_guide_differs(findings: Findings) -> bool:
    """The reference run changes everything at once, so it counts only if all else is cleared."""
    replay = findings.replay
    if not findings.engine_is_cleared or findings.prompt_differs is None or findings.template_is_wrong:
        return False
    if (findings.is_blurred or findings.prompt_differs) and not replay.stalls:
        return False  # the weights or the prompt differ enough to account for another text
    # With a bias for whitespace, only a guide can end a stall. The reference has the same bias.
    is_provoked = replay.stalls and bool(replay.experiment.task.sampling.get("logit_bias"))
    answers = any(free.is_well_or_cut for free in findings.of(Kind.NO_CONSTRAINT))
    return (answers or is_provoked) and not replay.reply.failed


def _failing_swaps(findings: Findings) -> list[Result]:
    """Returns the backend swaps that also failed. Refusing the constraint or running out of tokens does not count."""
    tried = (swap for swap in findings.of(Kind.BACKEND) if Symptom.REFUSED not in swap.symptoms)
    return [swap for swap in tried if not swap.is_well_or_cut and findings.took_effect(swap)]


def _own_backend(findings: Findings) -> str:
    """Returns the replay's backend. If unreported, infers it from another run, or from a swap that failed alike."""
    replay = findings.replay
    told = (result.reply.backend for result in findings.results if result.experiment.task.backend is None)
    alike = (swap.backend for swap in _failing_swaps(findings) if swap.repeats(replay))
    return next((name for name in (replay.backend, *told, *alike) if name and name != UNNAMED_BACKEND), UNNAMED_BACKEND)
