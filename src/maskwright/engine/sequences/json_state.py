"""The output of a sequence that writes JSON: it records the model's decisions, and carries out revisions."""

import math
from collections.abc import Sequence

from maskwright.engine.request import Decision, Request
from maskwright.engine.revision.edit import Edit
from maskwright.engine.revision.reviser import Reviser
from maskwright.engine.sampling.guide_state import GuideState
from maskwright.engine.sampling.penalties import Penalties
from maskwright.engine.sampling.sampler import SampledToken
from maskwright.engine.sequences.answer import Answer, may_cut_value
from maskwright.engine.sequences.decode_state import LOOP_CHECK_INTERVAL, DecodeState
from maskwright.engine.sequences.repetition import SHORT_LOOP
from maskwright.engine.sequences.token_tables import TokenTables

_TOKENS_PER_FIELD = 24  # what a repetition must leave for each required field after it
_MAX_EDIT_WARNINGS = 8


class JsonState(DecodeState):
    """For a request that has a `JsonReply`, and so a guide."""

    def __init__(self, request: Request, tables: TokenTables, room: int) -> None:
        super().__init__(request, tables, room)
        assert request.json is not None
        self._json = request.json
        self._answer = Answer()
        self._reviser: Reviser | None = None
        self._settled = 0  # tokens of the answer
        self._edit_warnings = 0
        self._next_loop_check = 0
        self._has_cut_value = False

    @property
    def settled(self) -> int:
        if self._reviser is None or self.finish_reason is not None:
            return super().settled
        return self._answer_start + self._settled

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return tuple(self._answer.decisions)

    def take_text(self) -> str:
        unsettled = self._answer.chars_from(self._settled) if self.settled < len(self.tokens) else 0
        return self.text.take(self.finish_reason is not None, unsettled)

    def try_draft_token(self, token: int, offset: int) -> list[int] | None:
        """A draft ends before a probe, since it has no logits for forced tokens."""
        run = super().try_draft_token(token, offset)
        return None if run and self._needs_probe(run) else run

    def end_probe(self, sample: SampledToken) -> None:
        """Takes what the model would have written in place of the forced token at `probe`."""
        assert self.probe is not None
        index, self.probe = self.probe, None
        if sample.favourite not in (None, self.tokens[index]):
            start, end = self._answer.span(index - self._answer_start)
            self._answer.decisions.append(Decision(start, end, 0.0, self._piece(sample.favourite)))

    def _new_guide_state(self) -> GuideState:
        guide_state = super()._new_guide_state()
        if self._json.revision and guide_state.can_revise:
            plan, vocabulary = self._json.revision, self._tables.token_of
            self._reviser = Reviser(plan, self._answer, vocabulary, self._apply, guide_state.ending)
        return guide_state

    def _extend_answer(self, token: int, sample: SampledToken) -> None:
        start, index, piece = len(self._answer.text), len(self.tokens), self._piece(token)
        end = start + len(piece)
        if token != sample.token:
            decision = Decision(start, end, -math.inf, self._piece(sample.token), is_budget=True)
        else:
            is_refused = sample.favourite not in (None, token) and not self._guide.allows(sample.favourite)
            decision = Decision(start, end, sample.logprob, self._piece(sample.favourite) if is_refused else None)
        if not (self._reviser and self._reviser.replaces(decision, piece)):
            self._answer.decisions.append(decision)
            self._commit(token, forced=False)
        self._write_forced()
        if self.rewound_to is None and self._needs_probe(self.tokens[index:]):
            self.probe = index + 1

    def _needs_probe(self, run: Sequence[int]) -> bool:
        """`run` is a sampled token and those forced after it."""
        if len(run) < 2 or not self._json.has_bounds:
            return False
        return may_cut_value(self._piece(run[0]), self._tables.vocabulary.decode(run[1:]))

    def _commit(self, token: int, forced: bool) -> None:
        self._answer.append(self._piece(token))
        super()._commit(token, forced)

    def _adopt(self, token: int) -> None:
        self._answer.append(self._piece(token))
        super()._adopt(token)

    def _write_forced(self) -> None:
        """Appends the tokens that the guide forces, and those of revisions."""
        if (reviser := self._reviser) is None:
            return super()._write_forced()
        is_edited = True
        while is_edited:
            while reviser.review():
                pass
            length = len(self)
            super()._write_forced()
            is_edited = (len(self) > length and reviser.review()) or self._end_looping_value(reviser)
        self._settled = max(self._settled, self._answer.tokens_before(reviser.held_from))
        return None

    def _apply(self, edit: Edit) -> bool:
        """Makes `edit`, unless the guide refuses it, its place has been sent, or a limit has ended the reply."""
        answer, kept = self._answer, self._answer.tokens_before(edit.keep)
        is_limited = self._guide.closed_early or self.finish_reason == "length" or self.stop_reason is not None
        if kept < self._settled or is_limited:
            return False
        tokens = self._guide.replacement(kept, bytes(answer.text[answer.offsets[kept] : edit.keep]) + edit.text)
        if tokens is None:
            return False
        self._rewind(kept)
        if edit.erases_value:
            answer.forget_from(edit.keep)
        if edit.warning and self._edit_warnings < _MAX_EDIT_WARNINGS:
            self._edit_warnings += 1
            self.warnings.append(edit.warning)
        for token in tokens:
            if self.finish_reason is None:
                self._commit(token, forced=True)
        return True

    def _rewind(self, kept: int) -> None:
        """Keeps `kept` tokens of the answer."""
        length, prompt = self._answer_start + kept, self._request.prompt
        self.rewound_to = min(length, self.rewound_to or length)
        if length == len(self.tokens):
            return
        self.text.cut(len(self.text.text) - self._answer.chars_from(kept))
        del self.tokens[length:], self.forced[length - len(prompt) :]
        self._answer.rewind(kept)
        self._guide.rollback_to(kept)
        self._lookup.truncate(length)
        self.finish_reason, self.complete = None, False
        self.penalties = Penalties.of(self.params, self.tokens, len(prompt))

    def _end_looping_value(self, reviser: Reviser) -> bool:
        """Ends a value that repeats itself, while the budget still has room for the required fields after it."""
        if self.finish_reason is not None or len(self) < self._next_loop_check:
            return False
        self._next_loop_check = len(self) + LOOP_CHECK_INTERVAL
        if (loop := self._loop(SHORT_LOOP)) is None or not (spare := self._spare_tokens()):
            return False
        if self._budget - len(self) > self._guide.needed + spare + LOOP_CHECK_INTERVAL:
            return False
        answer = self._answer
        end, loop_start = len(answer.text), answer.offsets[max(0, len(answer) - len(loop.unit) * loop.repeats)]
        if not reviser.end_value_around(loop_start):
            return False
        answer.decisions.append(Decision(end, end + 1, -math.inf, self._piece(loop.unit[0]), is_budget=True))
        self._warn_of(loop)
        self._has_cut_value = True
        return True

    def _spare_tokens(self) -> int:
        return self._guide.ending().count(b'":') * _TOKENS_PER_FIELD if self._reviser else 0

    @property
    def _was_closed(self) -> bool:
        return self._guide.closed_early or self._has_cut_value

    @property
    def _guide(self) -> GuideState:
        assert self._guide_state is not None
        return self._guide_state

    @property
    def _answer_start(self) -> int:
        return len(self._request.prompt) + self._reasoning.length

    def _piece(self, token: int | None) -> bytes:
        return b"" if token is None else self._tables.vocabulary.tokens[token] or b""
