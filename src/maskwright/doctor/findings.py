"""The facts that follow from the experiments' results. Nothing here runs a model."""

import math
from dataclasses import dataclass, field

from maskwright.doctor.advice import UNKNOWN, Advice
from maskwright.doctor.counts import Counts
from maskwright.doctor.experiments import PROBES, Kind
from maskwright.doctor.probes import PROBE_ANSWER
from maskwright.doctor.results import Limits, Result
from maskwright.doctor.symptoms import Symptom
from maskwright.guided import ConstraintError

NOISE_LOSS = 3.0
"""The loss on `PROBE_ANSWER`, in nats per token, that marks noise. Trained models are far lower, random ones 10+."""
STRICT_TOLERANCE = 0.01
"""For a remote server with 16-bit weights, which stay below 0.002 on SmolLM2."""

# Measured on SmolLM2-135M, which suffers more from rounding than any larger model. On the probes, llama.cpp's 2-bit
# weights gave a KL of 0.19 and a regret of 0.6, and on other text 0.7 and 9.8. A halved RoPE scale gave 1.5 and 12 on
# the probes. bfloat16 moves single logits by about 1.
_QUANTIZED_TOLERANCE = 0.35
_OTHER_TEXT_FACTOR = 4
_STRICT_REGRET, _PROBE_REGRET, _OTHER_TEXT_REGRET = 2.5, 5.0, 12.0

_SMALLEST_CONTEXT = 128
_FEW_CHARS = 8


def tolerance_for(drift: float | None) -> float:
    """The KL to allow a server, given its `drift` on a one-token prompt. KL grows as half the square of a logit error.

    On SmolLM2-135M the drift is 0.001 in float16, 0.3 in 8 bits or bfloat16, and 1 to 2.4 in 4 bits.
    """
    if drift is None or not drift < 1:
        return _QUANTIZED_TOLERANCE
    return min(_QUANTIZED_TOLERANCE, round(STRICT_TOLERANCE + drift**2 / 2, 2))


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
    own_chat_probe: tuple[int, ...] | None = None
    """The fixed chat's token ids, as for `own_prompt`."""
    is_tolerance_measured: bool = False
    advice: Advice = UNKNOWN
    context: int | None = None
    constraint_fault: ConstraintError | None = None
    """Why the native backend refuses the constraint or a tool of a request that failed."""

    def of(self, *kinds: Kind) -> list[Result]:
        return [result for kind in kinds for result in self.results if result.kind == kind]

    def first(self, *kinds: Kind) -> Result | None:
        return next(iter(self.of(*kinds)), None)

    def _scored(self, *kinds: Kind) -> list[Result]:
        return [result for result in self.of(*kinds) if result.comparison]

    def forget(self, *kinds: Kind) -> None:
        self.results = [result for result in self.results if result.kind not in kinds]

    @property
    def replay(self) -> Result:
        return self.of(Kind.REPLAY)[0]

    @property
    def counts(self) -> Counts:
        return Counts(self.results)

    @property
    def has_remote_tools(self) -> bool:
        """Tool calls cannot be replayed on a raw prompt, since only the server's chat route parses them."""
        return self.is_remote and self.replay.experiment.task.tools is not None

    # The model and the engine

    @property
    def reference_is_finite(self) -> bool:
        finite = all(result.comparison.finite for result in self.results if result.comparison)
        return finite and math.isfinite(self.reference_loss or 0)

    @property
    def reference_is_noise(self) -> bool:
        return (self.reference_loss or 0) > NOISE_LOSS

    @property
    def allows_rounding(self) -> bool:
        return self.tolerance > STRICT_TOLERANCE

    def limits(self, result: Result) -> Limits:
        if not self.allows_rounding:
            return Limits(self.tolerance, _STRICT_REGRET)
        if result.kind in PROBES:
            return Limits(self.tolerance, _PROBE_REGRET)
        return Limits(self.tolerance * (_OTHER_TEXT_FACTOR if self.is_tolerance_measured else 1), _OTHER_TEXT_REGRET)

    def disagrees(self, result: Result) -> bool:
        """A reply that only ends too soon may have met a stop string of the server's, unless no probe gets far."""
        if result.comparison is not None and result.comparison.exceeds(self.limits(result)):
            return True
        return self.stops_early(result) and all(len(run.reply.text) < _FEW_CHARS for run in self._scored(*PROBES))

    def stops_early(self, result: Result) -> bool:
        return result.comparison is not None and result.comparison.stop_regret > self.limits(result).regret

    @property
    def same_token_runs(self) -> list[Result]:
        """The runs for which the server and the reference read the same prompt.

        Without a raw route, a chat of just the right length is taken for the right one.
        """
        kinds = (Kind.PROBE, Kind.CHAT_PROBE_OWN, Kind.FREE_OWN) if self.is_remote else (Kind.PROBE, Kind.REPLAY)
        raw = [run for run in self._scored(*kinds) if run.reply.prompt_ids is not None]
        chats = self.of(Kind.CHAT_PROBE, Kind.FREE)
        if raw or any(run.has_own_turns is False for run in chats):
            return raw
        return [run for run in chats if run.comparison and self.counts.agree_in(run)]

    @property
    def engine_fault(self) -> Result | None:
        """A run on which the server differs from plain transformers."""
        if self.reference_loss is None:
            return None
        crashed = [result for result in self.of(Kind.REPLAY, Kind.PROBE) if result.model_failed]
        return next(iter(crashed + [run for run in self.same_token_runs if self.disagrees(run)]), None)

    @property
    def engine_is_cleared(self) -> bool:
        chats = (run for run in self._scored(Kind.FREE, Kind.FREE_OWN) if not self.counts.differ_in(run))
        agrees_end_to_end = any(not self.disagrees(run) for run in chats)
        return self.engine_fault is None and (bool(self.same_token_runs) or agrees_end_to_end)

    @property
    def is_blurred(self) -> bool:
        """Whether the server differs from the reference by what quantized weights explain, or a small fault."""
        strict = Limits(STRICT_TOLERANCE, _STRICT_REGRET)
        return self.is_tolerance_measured and any(
            run.comparison and run.comparison.exceeds(strict) for run in self.same_token_runs
        )

    @property
    def probe_is_wrong(self) -> bool:
        """Whether the probe failed, which implicates the engine or the model. This needs no reference model."""
        probe = self.first(Kind.PROBE)
        if probe is None or probe.reply.failed:
            return probe is not None and probe.model_failed
        if probe.is_well:
            return False  # a chat-only model may answer the probe differently and stop
        if probe.reply.prompt_tokens is None and probe.reply.prompt_ids is None:
            return False  # nothing shows that the server left its chat template out
        text, answer = ("".join(each.split()) for each in (probe.reply.text, PROBE_ANSWER))
        return not (text.startswith(answer) or (text and answer.startswith(text)))  # a server may cut it short

    # The prompt

    @property
    def prompt_differs(self) -> bool | None:
        """Whether the server's prompt differs from that of the model's own chat template. None if unknown."""
        if self.own_prompt is None:
            return None
        if not self.is_remote:
            return self.replay.reply.prompt_ids != self.own_prompt
        free = self.first(Kind.FREE)
        if free is None or (free.comparison is None and free.extra_tokens is None):
            return None
        return self.counts.differ_in(free) or self.disagrees(free) or self._has_own_format is False

    @property
    def template_is_wrong(self) -> bool:
        """Whether the prompt differs by more than a cut, or the text that a template adds by default."""
        return bool(self.prompt_differs) and (self.counts.is_far_too_long or not self._has_own_format)

    @property
    def prompt_is_cut(self) -> bool:
        """Whether the server answers, though the model cannot have read the whole prompt."""
        if (count := self.counts.of(Kind.COUNT)) is None:
            return False
        if self.context and count <= self.context < len(self.own_prompt or ()) and not self.template_is_wrong:
            return True
        may_overflow = self.context and len(str(self.replay.experiment.task.prompt)) > 2 * self.context
        if count < _SMALLEST_CONTEXT and not (self._has_own_format or may_overflow):
            return False  # a wrong template may leave a message out
        return self.counts.ignore_oldest_words

    @property
    def meets_stop_string(self) -> bool:
        """Whether the server ends the request's greedy start too soon. A near call counts if a probe ends so too."""
        if not any(free.reply.ending == "stop" for free in self.of(Kind.FREE)):
            return False
        is_habit = any(map(self.stops_early, self.of(*PROBES)))
        return any(
            self.stops_early(run) or (is_habit and run.comparison.stop_regret > _STRICT_REGRET)
            for run in self.of(Kind.FREE, Kind.FREE_OWN)
            if run.comparison and run.extra_tokens == 0
        )

    @property
    def tools_are_dropped(self) -> bool:
        return self.has_remote_tools and self.counts.ignore_tools and not any(run.reply.calls for run in self.results)

    @property
    def own_template_run(self) -> Result | None:
        """The last rerun on the model's own prompt, leaving out any whose route refused or ignored the constraint."""
        runs = self.of(Kind.OWN_TEMPLATE, Kind.PLAIN_TEMPLATE)
        return next((run for run in reversed(runs) if not (run.reply.failed or Symptom.INVALID in run.symptoms)), None)

    @property
    def _has_own_format(self) -> bool | None:
        """Whether the server renders the fixed chat as the model's own template does. None if unknown."""
        probe = self.first(Kind.CHAT_PROBE)
        if probe is None or (probe.comparison is None and probe.extra_tokens is None):
            return None
        if probe.has_own_turns is not None:
            return probe.has_own_turns
        return not self.counts.differ_in(probe) and not self.disagrees(probe)

    # The guide

    @property
    def constraint_is_ignored(self) -> bool:
        """Whether the constraint does not stop prose, or a reply that breaks it is the one given without it."""
        if not self.is_remote or self.replay.reply.backend is not None:
            return False
        if any(Symptom.INVALID in run.symptoms for run in self.of(Kind.PROSE)):
            return True
        is_broken = Symptom.INVALID in self.replay.symptoms
        return is_broken and any(map(self.replay.says_the_same, self.of(Kind.NO_CONSTRAINT)))

    @property
    def fails_only_when_guided(self) -> bool:
        answers = any(not run.reply.failed for run in self.of(Kind.NO_CONSTRAINT))
        if not (self.replay.reply.failed and answers) or self.is_intermittent or self.replay.is_turned_away:
            return False
        # A guide that starts in time is not shown to be at fault by a reply that ends too late.
        return not (self.replay.timed_out and any(not run.reply.failed for run in self.of(Kind.PROSE, Kind.COUNT)))

    # Cures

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
