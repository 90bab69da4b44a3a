"""Compares a diagnosis with an earlier one of the same request, for a change that takes a restart."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maskwright.doctor.experiments import UNNAMED_BACKEND, CannotDiagnose, Kind
from maskwright.doctor.report import Diagnosis, Evidence, quote

Runs = dict[str | None, Evidence]


def read_first_run(first: Diagnosis | Mapping[str, Any]) -> Runs:
    """Takes a diagnosis, or its `to_dict()`."""
    try:
        data = first.to_dict() if isinstance(first, Diagnosis) else first
        runs = {each["experiment"]: Evidence(*map(each.get, Evidence._fields)) for each in data["evidence"]}
        if all(isinstance(value, str) for value in (runs[Kind.REPLAY].finding, runs[Kind.REPLAY].text)):
            return runs
    except (LookupError, TypeError, AttributeError):
        pass
    raise CannotDiagnose("the run to compare with is not a diagnosis: save one with --json")


def compared(first: Runs, second: Diagnosis) -> Diagnosis:
    """Leads the summary with what changed. The verdict stays that of the server as it is now."""
    runs = read_first_run(second)
    before, now = first[Kind.REPLAY], runs[Kind.REPLAY]
    part = _changed_part(first, runs)
    if before.ok == now.ok:
        same = "is the same as" if before.text == now.text else "is no better than" if not now.ok else "is as sound as"
        finding = f"The reply {same} in the first run"
        finding += "." if now.ok else ": what changed between them is not the cause."
    elif now.ok:
        finding = f"The change cured the first run's fault, which lay in {part}."
    else:
        finding = f"The first run's reply was well, so the fault came with the change to {part}."
        if part == _GUIDE and second.verdict == "inconclusive":
            second = replace(second, verdict="guide", backends=(now.backend or UNNAMED_BACKEND,), fix=_GO_BACK)
            second = replace(second, summary=now.finding)
    remark = Evidence(f"In the first run: {before.finding} It gave {quote(before.text or '')}")
    return replace(second, summary=f"{finding} {second.summary}", evidence=(*second.evidence, remark))


_GUIDE = "the guide, since the server writes the same as before without a constraint"
_GO_BACK = "Go back to the first run's guide settings."


def _changed_part(first: Runs, second: Runs) -> str:
    def differs(kind: Kind) -> bool:
        return kind in first and kind in second and first[kind].text != second[kind].text

    if differs(Kind.PROBE):
        return "the engine or the weights, since a raw prompt is continued in another way"
    counts = [runs[Kind.COUNT].finding for runs in (first, second) if Kind.COUNT in runs]
    if differs(Kind.FREE) or len(set(counts)) > 1:
        return "the template or the context length, since only a raw prompt is continued as before"
    is_stopped = {first[Kind.REPLAY].outcome, second[Kind.REPLAY].outcome} & {"cut", "endless"}
    return _GUIDE if second[Kind.REPLAY].backend and not is_stopped else "a setting that does not change short replies"
