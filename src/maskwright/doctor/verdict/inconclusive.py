"""What to say when no rule matches, and the one step that would settle it."""

from maskwright.doctor.experiments import PROMPT_CHANGES, Kind
from maskwright.doctor.findings import STRICT_TOLERANCE, Findings
from maskwright.doctor.verdict.base import Verdict, seen

_COMPARE = "Then run the doctor again with --compare and this run's --json output."


def inconclusive(findings: Findings) -> Verdict:
    cure = next(iter(findings.cures(Kind.PLAIN_SAMPLING, *PROMPT_CHANGES)), None)
    if findings.is_intermittent:
        reason = "The same request came out well on another try, so no cure can be told from luck."
    elif cure is None:
        reason = "Nothing that was tried on the server cures it."
    elif cure.kind == Kind.PLAIN_SAMPLING:
        reason = "Only other sampling settings cure it, which shows no part to be at fault."
    else:
        reason = "Another prompt or schema cures it, which does not show where the fault is."
    return Verdict("inconclusive", f"{seen(findings)} {reason} {next_step(findings)}", cure)


def next_step(findings: Findings) -> str:
    replay, advice = findings.replay, findings.advice
    restart = advice.whitespace if replay.stalls else advice.backend
    may_be_the_guide = restart and replay.backend is not None and not findings.probe_is_wrong
    change_the_guide = f"change the guide, which takes a restart. {restart} {_COMPARE}"
    reasons = any(result.reply.has_reasoning for result in findings.results)
    if all(result.reply.failed for result in findings.of(Kind.REPLAY, Kind.FREE, Kind.NO_CONSTRAINT)):
        step = "read why the request fails in the server's log."
    elif findings.is_intermittent:
        step = "send a seed that shows the fault, or temperature 0, while the server has no other work."
    elif replay.timed_out:
        step = "run again with a longer --timeout, while the server has no other work."
    elif replay.reply.ending == "refused" or replay.is_turned_away:
        step = "change what the server's answer names."
    elif may_be_the_guide and replay.stalls:
        step = change_the_guide
    elif reasons and not (replay.reply.text and findings.same_token_runs):
        step = 'turn the model\'s reasoning off, as with "chat_template_kwargs": {"enable_thinking": false}.'
    elif findings.reference_loss is None:
        step = "name the served model with --model: only a reference tells engine, model and template apart."
    elif findings.is_remote and not findings.same_token_runs:
        step = "give the server a completions route that reads a prompt as it is, or exact counts in usage."
    elif findings.is_blurred:
        step = (
            f"serve weights that are not quantized, and run again with --tolerance {STRICT_TOLERANCE:g}: rounding "
            "and a small fault of the engine look alike."
        )
    elif findings.template_is_wrong:
        step = f"correct the server's template, which is not the model's own. {advice.template} {_COMPARE}"
    elif findings.cures(Kind.PLAIN_SAMPLING):
        step = "put the sampling settings back one at a time."
    elif may_be_the_guide:
        step = change_the_guide
    else:
        step = "try the request on a larger model: this one may be unable to do it."
    return f"To settle it, {step}"
