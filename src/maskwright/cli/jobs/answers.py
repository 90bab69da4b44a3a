"""A route's answer, and how well it went."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

Status = Literal["whole", "cut", "overruled", "failed"]
_SEVERITY: tuple[Status, ...] = ("whole", "overruled", "cut", "failed")


@dataclass(frozen=True)
class Answer:
    status_code: int
    body: dict[str, Any]
    """A reply, or an error."""

    @property
    def error_code(self) -> str | None:
        return (self.body.get("error") or {}).get("code")

    @property
    def warnings(self) -> list[dict[str, str]]:
        return [each for choice in self._choices for each in (choice.get("diagnostics") or {}).get("warnings", ())]

    @property
    def status(self) -> Status:
        if self.status_code != 200:
            return "failed"
        if any(map(_is_cut, self._choices)):
            return "cut"
        return "overruled" if any(each["code"] == "value_overruled" for each in self.warnings) else "whole"

    @property
    def _choices(self) -> list[dict[str, Any]]:
        """A reply of the Responses API is its own one choice."""
        return self.body.get("choices") or [self.body]


def _is_cut(choice: dict[str, Any]) -> bool:
    is_closed_early = (choice.get("diagnostics") or {}).get("closed_early", False)
    return is_closed_early or choice.get("finish_reason") == "length" or choice.get("status") == "incomplete"


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=_SEVERITY.index)


class Tally(Counter[Status]):
    def __str__(self) -> str:
        return ", ".join(f"{self[status]} {status}" for status in get_args(Status))

    @property
    def level(self) -> str:
        """How the summary is announced."""
        return "done" if self["whole"] == self.total() else "warning"
