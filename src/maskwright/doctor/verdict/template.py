"""The rules for `template`: the prompt's tokens, the stop tokens, and the format of tools."""

from maskwright.doctor.experiments import PROMPT_CHANGES, Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.results import Result
from maskwright.doctor.symptoms import Symptom
from maskwright.doctor.verdict.base import Verdict, seen


def far_too_long(findings: Findings) -> Verdict | None:
    """It needs no cure: a few-shot preamble or another family's format accounts for such a gap."""
    if not findings.counts.is_far_too_long:
        return None
    reason = f"The server does not use the model's own template: {findings.counts.lengths}."
    return Verdict("template", f"{seen(findings)} {reason}", _own_cure(findings), advice=findings.advice.template)


def drops_tools(findings: Findings) -> Verdict | None:
    if not findings.tools_are_dropped:
        return None
    reason = "The model never sees the tools: the server's prompt is as long with them as without."
    return Verdict("template", f"{seen(findings)} {reason}", advice=findings.advice.tools)


def own_stop_string(findings: Findings) -> Verdict | None:
    if findings.replay.backend or findings.template_is_wrong or not findings.meets_stop_string:
        return None
    reason = "The server ends it where the model goes on, as a stop string in the server's own settings does."
    return Verdict("template", f"{seen(findings)} {reason}", advice=findings.advice.stop_string)


def wrong_prompt(findings: Findings) -> Verdict | None:
    if not findings.template_is_wrong:
        return None
    reason = "The server's prompt is not the one that the model's own template gives"
    # Token counts show another template by themselves. Different logits do only if the engine is cleared.
    if not (findings.engine_is_cleared or findings.counts.lengths):
        return None
    if findings.has_remote_tools:
        if findings.replay.is_only_cut and all(run.is_well for run in findings.of(Kind.MORE_TOKENS)):
            return None  # more tokens cure it, or have yet to be tried
        return Verdict("template", f"{seen(findings)} {reason}.", advice=findings.advice.template)
    cure = _own_cure(findings)
    if cure is None or any(map(cure.says_the_same, findings.cures(Kind.MORE_TOKENS))):
        return None
    effect = "and that changes the reply" if findings.replay.is_well else "which cures it"
    caveat = "" if findings.engine_is_cleared else " The engine could not be checked apart from it."
    return Verdict("template", f"{seen(findings)} {reason}, {effect}.{caveat}", cure)


def missing_stop(findings: Findings) -> Verdict | None:
    reason = "The server does not stop at the model's end of turn"
    for cure in findings.cures(Kind.OWN_TEMPLATE):
        if _passes_stop(findings, cure):
            return Verdict("template", f"{seen(findings)} {reason}, and the model's own stop tokens cure it.", cure)
    probe = findings.first(Kind.CHAT_PROBE)
    runs_on = not {Symptom.CUT, Symptom.ENDLESS, Symptom.MARKUP}.isdisjoint(findings.replay.symptoms)
    if runs_on and probe and probe.comparison and probe.comparison.passes_stop and not findings.template_is_wrong:
        return Verdict("template", f"{seen(findings)} {reason}, even in a simple chat.", advice=findings.advice.stop)
    return None


def wrong_request(findings: Findings) -> Verdict | None:
    for cure in findings.cures(Kind.NO_STOP_STRINGS):
        return Verdict("template", f"{seen(findings)} One of the request's stop strings ends it too soon.", cure)
    for cure in findings.cures(Kind.AS_CHAT):
        return Verdict("template", f"{seen(findings)} The prompt is bare text, and the model expects a chat.", cure)
    return None


def no_call_parser(findings: Findings) -> Verdict | None:
    if Symptom.UNPARSED_CALL not in findings.replay.symptoms:
        return None
    reason = "The server does not recognize the model's format for calls."
    return Verdict("template", f"{seen(findings)} {reason}", advice=findings.advice.tools)


def no_reasoning_parser(findings: Findings) -> Verdict | None:
    if Symptom.UNPARSED_REASONING not in findings.replay.symptoms:
        return None
    reason = "What follows fits the constraint, but the server does not recognize the model's format for reasoning."
    return Verdict("template", f"{seen(findings)} {reason}", advice=findings.advice.reasoning)


def refuses_tools(findings: Findings) -> Verdict | None:
    is_refused = Symptom.REFUSED in findings.replay.symptoms
    if not (findings.has_remote_tools and is_refused and findings.fails_only_when_guided):
        return None
    both = "" if findings.replay.experiment.task.constraint is None else ", or not beside a constraint"
    reason = f"The tools are valid, and without them the server answers: it is not set up for tools{both}."
    return Verdict("template", f"{seen(findings)} {reason}", advice=findings.advice.tools)


def default_system_message(findings: Findings) -> Verdict | None:
    """A small change to the prompt can cure any reply by chance, so the other causes are tried first."""
    if not (findings.prompt_differs and findings.engine_is_cleared) or findings.template_is_wrong:
        return None
    if findings.of(*PROMPT_CHANGES) and (cure := _own_cure(findings)):
        reason = (
            "The server's template has the model's format, but not the text that the model's own adds, such as a "
            "default system message. Only that cures it."
        )
        return Verdict("template", f"{seen(findings)} {reason}", cure)
    return None


def _own_cure(findings: Findings) -> Result | None:
    return next(iter(findings.cures(Kind.OWN_TEMPLATE, Kind.PLAIN_TEMPLATE)), None)


def _passes_stop(findings: Findings, cure: Result) -> bool:
    if findings.replay.experiment.task.sampling.get("ignore_eos") and not findings.template_is_wrong:
        return True  # a guide then masks the stop token, so the reply never shows one
    if findings.is_remote and findings.prompt_differs:
        return False  # after another prompt, the model may well go on for longer
    free, free_own = findings.first(Kind.FREE), findings.first(Kind.FREE_OWN)
    at_greedy_start = free is not None and free_own is not None and free.runs_past(free_own)
    return Symptom.MARKUP in findings.replay.symptoms or findings.replay.runs_past(cure) or at_greedy_start
