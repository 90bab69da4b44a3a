"""Derives a verdict from the findings, as a pure function. The first rule that matches decides."""

from maskwright.doctor.findings import Findings
from maskwright.doctor.verdict import budget, engine, guide, healthy, prompt, template
from maskwright.doctor.verdict.base import Name, Verdict
from maskwright.doctor.verdict.inconclusive import inconclusive

__all__ = ["Name", "Verdict", "judge"]

_UNCHECKED = "With no reference (--model), a fault of the engine or the template may still lie behind it."
_RULES = (
    # These faults count even if the reply looks well.
    engine.bad_checkpoint,
    engine.disagrees,
    engine.fails_probe,
    budget.cut_prompt,
    guide.ignored,
    template.far_too_long,
    template.drops_tools,
    template.own_stop_string,
    healthy.healthy,
    # These rest on a cure.
    template.wrong_prompt,
    template.missing_stop,
    template.wrong_request,
    template.no_call_parser,
    template.no_reasoning_parser,
    guide.cured,
    budget.max_tokens,
    budget.context,
    # These are what is left.
    prompt.bad_constraint,
    template.refuses_tools,
    guide.unenforced,
    template.default_system_message,
    prompt.by_elimination,
)


def judge(findings: Findings) -> Verdict:
    """More experiments may turn `inconclusive` into another verdict."""
    verdict = next(filter(None, (rule(findings) for rule in _RULES)), None) or inconclusive(findings)
    if verdict.name in ("template", "guide", "budget") and findings.reference_loss is None:
        return verdict._replace(summary=f"{verdict.summary} {_UNCHECKED}")
    return verdict
