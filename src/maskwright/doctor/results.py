"""One experiment's outcome, and how it compares with the reference model."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from maskwright.doctor.experiments import Candidate, Experiment, Kind, Observation
from maskwright.doctor.symptoms import Symptom

_MODEL_FAULT = re.compile(r"non_finite_logits|model_failed|\bnan\b", re.IGNORECASE)
_NOT_THE_CONSTRAINT = re.compile(r"^HTTP (429|503)|parallel_tool_calls|the word \W?json", re.IGNORECASE)


class Limits(NamedTuple):
    """The most that rounding explains, in nats."""

    kl: float
    regret: float


class Score(NamedTuple):
    """One token of a reply, scored by the reference model."""

    token: Candidate
    """The token, with the reference model's logprob and top logprobs."""
    kl: float | None
    """KL(server || reference) at this position. None if the server gave no logprobs."""


@dataclass(frozen=True)
class Comparison:
    """A reply, scored by the reference model."""

    scores: tuple[Score, ...] = ()
    kl: float | None = None
    """The mean over the reply, in nats. None if the server gave no logprobs."""
    regret: float = 0.0
    """For a greedy, unconstrained reply: the largest logprob gap between the reference's argmax and a chosen token."""
    finite: bool = True
    """Whether the reference model's logits are finite."""
    drift: float | None = None
    """The largest difference in a logprob at the first position. None if the server gave no logprobs."""
    stop_regret: float = 0.0
    """As `regret`, for the end of a reply that stopped."""
    passes_stop: bool = False
    """Whether a greedy reply goes on where the reference is sure to stop. It is scored only up to there."""

    def exceeds(self, limits: Limits) -> bool:
        return self.regret > limits.regret or (self.kl is not None and not self.kl <= limits.kl)


@dataclass(frozen=True)
class Result:
    """An experiment's outcome. Of several samples it keeps the first bad one, so `is_well` means that all were."""

    experiment: Experiment
    reply: Observation
    symptoms: tuple[Symptom, ...] = ()
    backend: str | None = None
    """The backend that was asked for, or the server's default. None without a constraint."""
    comparison: Comparison | None = None
    extra_tokens: int | None = None
    """How many more prompt tokens a remote server counts than the reference does."""
    has_own_turns: bool | None = None
    """Whether the server writes a chat's turns as the model's own template does. None if it does not show them."""

    @property
    def kind(self) -> Kind:
        return self.experiment.kind

    @property
    def is_well(self) -> bool:
        return not self.symptoms

    @property
    def is_only_cut(self) -> bool:
        return self.symptoms == (Symptom.CUT,)

    @property
    def is_well_or_cut(self) -> bool:
        return self.is_well or self.is_only_cut

    @property
    def stalls(self) -> bool:
        return Symptom.BLANK in self.symptoms or Symptom.RUNAWAY in self.symptoms

    @property
    def model_failed(self) -> bool:
        return self.reply.failed and _MODEL_FAULT.search(self.reply.error) is not None

    @property
    def is_turned_away(self) -> bool:
        """Whether it failed because the server is busy, or for another field than the constraint or the tools."""
        return _NOT_THE_CONSTRAINT.search(self.reply.error) is not None

    @property
    def timed_out(self) -> bool:
        return self.reply.error.startswith(("no answer in", "HTTP 408", "HTTP 504"))

    def says_the_same(self, other: "Result") -> bool:
        return self.reply.text.strip() == other.reply.text.strip()

    def runs_past(self, other: "Result") -> bool:
        """Whether `other` stopped, and this reply has its text as a proper prefix."""
        mine, theirs = self.reply.text.strip(), other.reply.text.strip()
        return other.reply.ending == "stop" and bool(theirs) and mine != theirs and mine.startswith(theirs)

    def repeats(self, other: "Result") -> bool:
        """Whether both have the same symptoms, and one text is a prefix of the other, as when one was aborted."""
        mine, theirs = self.reply.text, other.reply.text
        return self.symptoms == other.symptoms and (mine.startswith(theirs) or theirs.startswith(mine))
