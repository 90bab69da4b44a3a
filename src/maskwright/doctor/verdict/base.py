"""A verdict, and the sentence that opens its summary."""

from typing import Literal, NamedTuple

from maskwright.doctor.findings import Findings
from maskwright.doctor.results import Result

Name = Literal["healthy", "model", "engine", "template", "guide", "budget", "prompt", "inconclusive"]


class Verdict(NamedTuple):
    name: Name
    summary: str
    cure: Result | None = None
    """The experiment whose change is the fix."""
    backends: tuple[str, ...] = ()
    advice: str | None = None
    """The fix where there is no cure, since the doctor cannot make this change."""


def seen(findings: Findings) -> str:
    replay = findings.replay
    if replay.is_well:
        return "The reply looks well."
    if replay.reply.failed:
        return f"The request {replay.symptoms[0]}: {replay.reply.error.rstrip('.')}."
    return f"The reply {replay.symptoms[0]}."
