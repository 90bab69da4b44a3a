"""A token-by-token trace of the replayed request, with the position where it went wrong."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, takewhile

from maskwright.doctor.experiments import Candidate
from maskwright.doctor.findings import Findings
from maskwright.doctor.masks import walk
from maskwright.doctor.symptoms import Symptom, loop_start, passed_stop, runaway_start
from maskwright.guided import JsonSchema
from maskwright.guided.protocol import Guide


@dataclass(frozen=True)
class Step:
    """One generated token. Probabilities are from before masking."""

    text: str
    probability: float | None = None
    forced: bool = False
    refused: str | None = None
    """The likeliest token that the mask refused."""
    refused_probability: float | None = None
    kl: float | None = None
    respaced: float = 0.0
    """The total probability of masked tokens that start like this one but with different leading whitespace."""

    @property
    def was_overruled(self) -> bool:
        """Whether the model preferred a token that the mask refused."""
        return (self.refused_probability or 0) > (self.probability or 0)


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...] = ()
    onset: int | None = None
    """The index of the first faulty step, or `len(steps)` if the fault is at the end of the reply."""
    json_start: int | None = None
    """The step at which the answer begins, if its constraint is a schema."""

    def json_before(self, index: int) -> str:
        """The JSON text that was written before a step. Empty if there is none."""
        return "" if self.json_start is None else "".join(step.text for step in self.steps[self.json_start : index])


def trace(findings: Findings, guide: Guide | None, stop_ids: Collection[int]) -> Trace:
    replay = findings.replay
    scores = replay.comparison.scores if replay.comparison else ()
    tokens = replay.reply.tokens or [score.token for score in scores]
    if not tokens and replay.reply.text:
        return Trace((Step(replay.reply.text),))
    thought = replay.reply.reasoning_tokens
    masks = chain([None] * thought, walk(guide, tokens[thought:]) if guide else ())
    # A remote server's mask is not visible. But under greedy decoding, any token ranked above the chosen one must have
    # been masked.
    infers = guide is None and replay.backend is not None and replay.experiment.task.sampling.get("temperature") == 0
    steps = []
    for index, token in enumerate(tokens):
        mask = next(masks, None)
        if mask is not None:
            refused = [each for each in token.top if each.id is not None and not mask[each.id]]
        else:
            refused = _outranking(token) if infers else []
        kl = scores[index].kl if index < len(scores) and replay in findings.same_token_runs else None
        rival, odds = (piece_text(refused[0]), _probability(refused[0])) if refused else (None, None)
        respaced = sum(_probability(each) or 0 for each in refused if _is_respaced(each.piece, token.piece))
        steps.append(Step(piece_text(token), _probability(token), token.forced, rival, odds, kl, respaced))
    json_start = thought if isinstance(replay.experiment.task.constraint, JsonSchema) else None
    return Trace(tuple(steps), _onset(findings, steps, stop_ids), json_start)


def piece_text(token: Candidate) -> str:
    return token.piece.decode(errors="backslashreplace")


def _outranking(token: Candidate) -> list[Candidate]:
    return list(takewhile(lambda each: each.piece != token.piece, token.top))


def _is_respaced(wanted: bytes, written: bytes) -> bool:
    ours, theirs = written.lstrip(), wanted.lstrip()
    return theirs[:1] in (b"", ours[:1]) and wanted.removesuffix(theirs) != written.removesuffix(ours)


def _probability(token: Candidate) -> float | None:
    return None if token.logprob is None or math.isnan(token.logprob) else math.exp(min(token.logprob, 0))


def _onset(findings: Findings, steps: Sequence[Step], stop_ids: Collection[int]) -> int | None:
    replay = findings.replay
    if findings.disagrees(replay):
        for index, step in enumerate(steps):
            if step.kl is not None and step.kl > findings.tolerance:
                return index
    if replay.is_well or replay.symptoms[0] in (Symptom.INVALID, Symptom.ENDLESS):
        return None
    if (stop := passed_stop(replay.reply, stop_ids)) is not None:
        return stop
    if replay.reply.failed or replay.is_only_cut:
        return len(steps)
    thought = replay.reply.reasoning_tokens
    steps = steps[thought:]
    text = "".join(step.text for step in steps)
    offset = {Symptom.RUNAWAY: runaway_start, Symptom.LOOP: loop_start}.get(replay.symptoms[0], lambda _: 0)(text) or 0
    return thought + sum(end <= offset for end in accumulate(len(step.text) for step in steps))
