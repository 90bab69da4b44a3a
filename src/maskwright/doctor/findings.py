"""Experiment results, and the facts derived from them. Nothing here runs a model."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from maskwright.doctor.experiments import Candidate, Experiment, Kind, Observation
from maskwright.doctor.symptoms import Symptom

PROBE_PROMPT = '[{"id": 1, "city": "Paris"}, {"id": 2, "city": "Rome"}, {"id":'
PROBE_ANSWER = ' 3, "city": "'
"""Any language model continues like this. The next city is high-entropy, so small logit errors show there."""

NOISE_LOSS = 3.0
"""The loss on `PROBE_ANSWER`, in nats per token, that marks noise. Trained models are far lower, random ones 10+."""
MOST_REGRET = 2.5
"""The limit on `Comparison.regret`, in nats. Rounding to bfloat16 moves single logits by about 1."""

_MODEL_FAULT = re.compile(r"non_finite_logits|model_failed|\bnan\b", re.IGNORECASE)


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

    def disagrees(self, tolerance: float) -> bool:
        return self.regret > MOST_REGRET or (self.kl is not None and not self.kl <= tolerance)


@dataclass(frozen=True)
class Result:
    """An experiment's outcome. Of several samples it keeps the first bad one, so `is_well` means that all were."""

    experiment: Experiment
    reply: Observation
    symptoms: tuple[Symptom, ...] = ()
    backend: str | None = None
    """The backend that was asked for, or the server's default. None without a constraint."""
    comparison: Comparison | None = None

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
    def model_failed(self) -> bool:
        return self.reply.failed and _MODEL_FAULT.search(self.reply.error) is not None

    def runs_past(self, other: "Result") -> bool:
        """Whether `other` stopped, and this reply has its text as a proper prefix."""
        mine, theirs = self.reply.text.strip(), other.reply.text.strip()
        return other.reply.ending == "stop" and bool(theirs) and mine != theirs and mine.startswith(theirs)

    def repeats(self, other: "Result") -> bool:
        """Whether both have the same symptoms, and one text is a prefix of the other, as when one was aborted."""
        mine, theirs = self.reply.text, other.reply.text
        return self.symptoms == other.symptoms and (mine.startswith(theirs) or theirs.startswith(mine))


@dataclass
class Findings:
    """All the evidence that a verdict is based on."""

    results: list[Result] = field(default_factory=list)
    is_remote: bool = False
    tolerance: float = 1e-4
    reference_loss: float | None = None
    """The reference's loss on the probe's answer. None if there is no reference."""
    own_prompt: tuple[int, ...] | None = None
    """The prompt token ids from the model's own chat template and tokenizer."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Why the values of a replay that shows no symptom may still be wrong."""

    def of(self, *kinds: Kind) -> list[Result]:
        return [result for kind in kinds for result in self.results if result.kind == kind]

    def first(self, *kinds: Kind) -> Result | None:
        return next(iter(self.of(*kinds)), None)

    def forget(self, *kinds: Kind) -> None:
        self.results = [result for result in self.results if result.kind not in kinds]

    @property
    def replay(self) -> Result:
        return self.of(Kind.REPLAY)[0]

    @property
    def reference_is_finite(self) -> bool:
        finite = all(result.comparison.finite for result in self.results if result.comparison)
        return finite and math.isfinite(self.reference_loss or 0)

    @property
    def reference_is_noise(self) -> bool:
        return (self.reference_loss or 0) > NOISE_LOSS

    @property
    def same_token_runs(self) -> list[Result]:
        """The runs for which the server and the reference are known to have read the same prompt."""
        runs = self.of(Kind.PROBE, Kind.FREE_OWN) if self.is_remote else self.of(Kind.PROBE, Kind.REPLAY)
        return [run for run in runs if run.comparison and run.reply.prompt_ids is not None]

    @property
    def engine_fault(self) -> Result | None:
        """A run on which the server differs from plain transformers."""
        if self.reference_loss is None:
            return None
        crashed = [result for result in self.of(Kind.REPLAY, Kind.PROBE) if result.model_failed]
        return next(iter(crashed + [run for run in self.same_token_runs if self._disagrees(run)]), None)

    @property
    def engine_is_cleared(self) -> bool:
        agrees_end_to_end = any(
            run.comparison and not self._disagrees(run) for run in self.of(Kind.FREE, Kind.FREE_OWN)
        )
        return self.engine_fault is None and (bool(self.same_token_runs) or agrees_end_to_end)

    @property
    def probe_is_wrong(self) -> bool:
        """Whether the probe failed, which implicates the engine or the model. This needs no reference model."""
        probe = self.first(Kind.PROBE)
        if probe is None or probe.reply.failed:
            return probe is not None and probe.model_failed
        if probe.is_well:
            return False  # a chat-only model may answer the probe differently and stop
        return not "".join(probe.reply.text.split()).startswith("".join(PROBE_ANSWER.split()))

    @property
    def prompt_differs(self) -> bool | None:
        """Whether the server's prompt differs from that of the model's own chat template. None if unknown."""
        if self.own_prompt is None:
            return None
        if not self.is_remote:
            return self.replay.reply.prompt_ids != self.own_prompt
        free = self.first(Kind.FREE)
        if free is None or free.comparison is None:
            return None
        # Use the prompt token count only without logprobs, since servers count in different ways.
        miscounts = free.comparison.kl is None and free.reply.prompt_tokens not in (None, len(self.own_prompt))
        return self._disagrees(free) or miscounts

    @property
    def is_intermittent(self) -> bool:
        """Whether an unchanged retry was healthy, so that any apparent fix may be chance."""
        return not self.replay.is_well and any(again.is_well for again in self.of(Kind.AGAIN))

    def took_effect(self, result: Result) -> bool:
        """Whether a change of backend or whitespace provably applied. A remote server may ignore the field."""
        if not self.is_remote or result.kind not in (Kind.BACKEND, Kind.BACKEND_ALONE, Kind.WHITESPACE):
            return True
        if result.kind != Kind.WHITESPACE:
            if result.reply.backend is not None:
                return result.reply.backend == result.backend
            if any(control.reply.failed for control in self.of(Kind.UNKNOWN_BACKEND)) and not self.replay.reply.failed:
                return True  # the server validates the backend name
        is_repeatable = any(again.repeats(self.replay) for again in self.of(Kind.AGAIN))
        return is_repeatable and not result.repeats(self.replay)

    def cures(self, *kinds: Kind) -> list[Result]:
        if self.is_intermittent:
            return []
        return [result for result in self.of(*kinds) if result.is_well and self.took_effect(result)]

    def _disagrees(self, result: Result) -> bool:
        return result.comparison is not None and result.comparison.disagrees(self.tolerance)
