"""Derives a verdict from the findings, as a pure function. The first rule that matches decides."""

from typing import Literal, NamedTuple

from maskwright.doctor.experiments import UNNAMED_BACKEND, Kind
from maskwright.doctor.findings import Findings, Result
from maskwright.doctor.symptoms import Symptom

Name = Literal["healthy", "model", "engine", "template", "guide", "budget", "prompt", "inconclusive"]

_UNCHECKED = "With no reference (--model), a fault of the engine or the template may still lie behind it."
_PROMPT_CHANGES = (Kind.HINT, Kind.BOUNDED_SCHEMA, Kind.BRIEF, Kind.NO_CONSTRAINT)


class Verdict(NamedTuple):
    name: Name
    summary: str
    cure: Result | None = None
    """The experiment whose change is the fix."""
    backends: tuple[str, ...] = ()


def judge(findings: Findings) -> Verdict:
    """More experiments may turn `inconclusive` into another verdict."""
    for rule in (_healthy, _model, _engine, _unclear_engine, _template, _guide, _budget, _prompt):
        if verdict := rule(findings):
            if verdict.name in ("template", "guide", "budget") and findings.reference_loss is None:
                return verdict._replace(summary=f"{verdict.summary} {_UNCHECKED}")
            if verdict.name == "healthy" and findings.doubts:
                doubt = f"The server works, but the record may be wrong: {findings.doubts[0].rstrip('?')}."
                return verdict._replace(summary=f"{doubt} {verdict.summary}")
            return verdict
    return _inconclusive(findings)


def _healthy(findings: Findings) -> Verdict | None:
    if not findings.replay.is_well or not findings.reference_is_finite or findings.engine_fault:
        return None
    if findings.prompt_differs:
        own = next(reversed(findings.of(Kind.OWN_TEMPLATE)), None)
        # A different prompt is not a fault if the model's own template gives the same reply, or a worse one.
        if own is None or own.reply.failed or (own.is_only_cut and not own.experiment.has_room):
            return None
        if own.is_well and not _says_the_same(own, findings.replay):
            return None
    fits = "" if findings.replay.backend is None else ", fits its constraint"
    if findings.engine_is_cleared:
        return Verdict("healthy", f"The reply ends by itself{fits} and agrees with plain transformers.")
    if findings.probe_is_wrong:
        return None
    summary = (
        f"The reply ends by itself{fits} and is not empty, blank or looping. It was not compared with a reference."
    )
    return Verdict("healthy", summary)


def _model(findings: Findings) -> Verdict | None:
    if not findings.reference_is_finite:
        reason = "gives NaN or infinite logits"
    elif findings.reference_is_noise:
        reason = "gives noise"
    else:
        return None
    return Verdict("model", f"{_seen(findings)} Plain transformers {reason} too: the checkpoint is at fault.")


def _engine(findings: Findings) -> Verdict | None:
    fault = findings.engine_fault
    if fault is None:
        return None
    if fault.comparison is None or fault.model_failed:
        reason = "The server's model fails where plain transformers does not."
    elif fault.comparison.kl is not None and not fault.comparison.kl <= findings.tolerance:
        gap = f"a mean KL of {fault.comparison.kl:.2g} nats, where {findings.tolerance:g} is allowed"
        reason = f"The server disagrees with plain transformers on the same tokens, by {gap}."
    else:
        reason = "On the same tokens, the server's greedy choices are not those of plain transformers."
    if findings.is_remote and not fault.model_failed:
        reason += " Heavily quantised weights, or other weights than the reference's, would look the same."
    # The reference run has a small max_tokens, so truncation does not count against it.
    plain = next((run for run in findings.of(Kind.PLAIN) if run.is_well or run.is_only_cut), None)
    return Verdict("engine", f"{_seen(findings)} {reason}", plain)


def _unclear_engine(findings: Findings) -> Verdict | None:
    """A server that outputs noise proves no fix: a token mask turns noise into valid JSON too."""
    if findings.engine_is_cleared or not findings.probe_is_wrong:
        return None
    reason = "The server also fails a probe that any language model passes, so the engine or the model is at fault."
    return Verdict("inconclusive", f"{_seen(findings)} {reason} {_missing(findings)}")


def _template(findings: Findings) -> Verdict | None:
    for cure in findings.cures(Kind.OWN_TEMPLATE):
        if findings.prompt_differs and findings.engine_is_cleared:
            if any(_says_the_same(cure, longer) for longer in findings.cures(Kind.MORE_TOKENS)):
                return None
            reason = "The server's prompt is not the one that the model's own template gives, which cures it."
        elif _passes_stop(findings, cure):
            reason = "The server does not stop at the model's end of turn, and the model's own stop tokens cure it."
        else:
            continue
        return Verdict("template", f"{_seen(findings)} {reason}", cure)
    for cure in findings.cures(Kind.NO_STOP_STRINGS):
        return Verdict("template", f"{_seen(findings)} One of the request's stop strings ends it too soon.", cure)
    for cure in findings.cures(Kind.AS_CHAT):
        return Verdict("template", f"{_seen(findings)} The prompt is bare text, and the model expects a chat.", cure)
    return None


def _guide(findings: Findings) -> Verdict | None:
    replay = findings.replay
    if replay.backend is None or replay.is_well:
        return None
    if replay.is_only_cut and findings.cures(Kind.MORE_TOKENS):
        return None  # another backend that needs fewer tokens for the same reply does not show a guide fault
    seen, own = _seen(findings), _own_backend(findings)
    stalls = "The guide allows endless whitespace, where the model stalls when the constraint surprises it."
    bounded = findings.cures(Kind.WHITESPACE)
    if cure := next((cure for cure in bounded if cure.experiment.task.backend == replay.experiment.task.backend), None):
        return Verdict("guide", f"{seen} {stalls} Bounded whitespace cures it.", cure, (own,))
    if swaps := findings.cures(Kind.BACKEND):
        if cure := next((swap for swap in swaps if swap.backend == own), None):
            return Verdict(
                "guide", f"{seen} The same backend cures it when it neither forces nor closes.", cure, (own,)
            )
        cure = next(iter(findings.cures(Kind.BACKEND_ALONE)), swaps[0])
        blamed = tuple(dict.fromkeys((own, *(swap.backend for swap in _failing_swaps(findings) if swap.backend))))
        return Verdict("guide", f"{seen} With only the backend changed, {cure.backend} cures it.", cure, blamed)
    if bounded:
        return Verdict("guide", f"{seen} Bounded whitespace on another backend cures it.", bounded[0], (own,))
    # The reference run changes everything at once, so it counts only if the engine and the prompt are cleared.
    answers = any(free.is_well or free.is_only_cut for free in findings.of(Kind.NO_CONSTRAINT))
    if answers and findings.engine_is_cleared and findings.prompt_differs is False:
        for cure in findings.cures(Kind.PLAIN):
            reason = "The server's engine and prompt agree with the reference, on which the native backend cures it."
            return Verdict("guide", f"{seen} {reason}", cure, (own,))
    return None


def _budget(findings: Findings) -> Verdict | None:
    for cure in findings.cures(Kind.MORE_TOKENS):
        return Verdict("budget", f"{_seen(findings)} It ends by itself with a larger max_tokens.", cure)
    for cure in findings.cures(Kind.FEWER_TOKENS):
        reason = "A smaller max_tokens cures it: the prompt and max_tokens together must fit the server's context."
        return Verdict("budget", f"{_seen(findings)} {reason}", cure)
    return None


def _prompt(findings: Findings) -> Verdict | None:
    """A verdict by elimination, so the earlier causes must have been ruled out, not merely left untested."""
    if findings.replay.is_well or not findings.engine_is_cleared or findings.cures(Kind.PLAIN_SAMPLING):
        return None
    if findings.is_remote and findings.prompt_differs is not False:
        return None
    for cure in findings.cures(*_PROMPT_CHANGES):
        reason = "The engine agrees with plain transformers, and only another prompt or schema cures it."
        return Verdict("prompt", f"{_seen(findings)} {reason}", cure)
    return None


def _inconclusive(findings: Findings) -> Verdict:
    cure = next(iter(findings.cures(Kind.PLAIN_SAMPLING, *_PROMPT_CHANGES)), None)
    if findings.is_intermittent:
        reason = "The same request came out well on another try, so no cure can be told from luck."
    elif cure is None:
        reason = "Nothing that was tried cures it."
    elif cure.kind == Kind.PLAIN_SAMPLING:
        reason = "Only other sampling settings cure it, which shows no part to be at fault."
    else:
        reason = "Another prompt or schema cures it, which does not show where the fault is."
    return Verdict("inconclusive", f"{_seen(findings)} {reason} {_missing(findings)}".rstrip(), cure)


def _failing_swaps(findings: Findings) -> list[Result]:
    """Returns the backend swaps that also failed. Refusing the constraint or running out of tokens does not count."""
    tried = (swap for swap in findings.of(Kind.BACKEND) if Symptom.REFUSED not in swap.symptoms)
    return [swap for swap in tried if not swap.is_well and not swap.is_only_cut and findings.took_effect(swap)]


def _own_backend(findings: Findings) -> str:
    """Returns the replay's backend. If unreported, infers it from another run, or from a swap that failed alike."""
    replay = findings.replay
    told = (result.reply.backend for result in findings.results if result.experiment.task.backend is None)
    alike = (swap.backend for swap in _failing_swaps(findings) if swap.repeats(replay))
    return next((name for name in (replay.backend, *told, *alike) if name and name != UNNAMED_BACKEND), UNNAMED_BACKEND)


def _passes_stop(findings: Findings, cure: Result) -> bool:
    if findings.replay.experiment.task.sampling.get("ignore_eos") and findings.prompt_differs is False:
        return True  # a guide then masks the stop token, so the reply never shows one
    free, free_own = findings.first(Kind.FREE), findings.first(Kind.FREE_OWN)
    at_greedy_start = free is not None and free_own is not None and free.runs_past(free_own)
    return Symptom.MARKUP in findings.replay.symptoms or findings.replay.runs_past(cure) or at_greedy_start


def _says_the_same(one: Result, other: Result) -> bool:
    return one.reply.text.strip() == other.reply.text.strip()


def _seen(findings: Findings) -> str:
    if findings.replay.is_well and findings.reference_loss is None:
        return "The reply looks well."
    if findings.replay.is_well:
        return "The reply looks well, but is unlike the reference's."
    symptom = findings.replay.symptoms[0]
    return f"The {'request' if findings.replay.reply.failed else 'reply'} {symptom}."


def _missing(findings: Findings) -> str:
    if findings.reference_loss is None:
        return "Telling engine, model and template apart takes a reference: name the served model with --model."
    if not findings.same_token_runs:
        return "Telling engine from template takes a completions route that reads the prompt token for token."
    return ""
