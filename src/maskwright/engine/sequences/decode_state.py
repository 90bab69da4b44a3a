"""One sequence's output: its tokens, its text and its stop conditions."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise

from maskwright.engine.errors import GenerationError
from maskwright.engine.request import Decision, FinishReason, ReplyWarning, Request, Thinking
from maskwright.engine.sampling.guide_state import GuideState
from maskwright.engine.sampling.masks import MaskPool, mask_key
from maskwright.engine.sampling.penalties import Penalties
from maskwright.engine.sampling.sampler import SampledToken
from maskwright.engine.sequences.detokenizer import Detokenizer, StopMatch
from maskwright.engine.sequences.reasoning import ReasoningState
from maskwright.engine.sequences.repetition import LONG_LOOP, LOOP_WINDOW, SHORT_LOOP, Loop, find_loop, place_in_json
from maskwright.engine.sequences.token_tables import TokenTables
from maskwright.engine.spec_decode.prompt_lookup import Guess, PromptLookup
from maskwright.guided.masks import Mask, edited, mask_of

_NONE: frozenset[int] = frozenset()
LOOP_CHECK_INTERVAL = 16  # tokens
_MAX_FORCED_IN_DRAFT = 32  # more than `MAX_DRAFT`, so a draft never holds a truncated run


class DecodeState:
    """Sampled and forced tokens both go through `_commit`. Exceptions from the guide propagate to the caller."""

    def __init__(self, request: Request, tables: TokenTables, room: int) -> None:
        self.tokens = list(request.prompt)
        """Prompt tokens followed by output tokens."""
        self.forced: list[bool] = []
        """For each output token, whether it was forced rather than sampled."""
        self.params = params = request.params
        self.penalties = Penalties.of(params, self.tokens, len(request.prompt))
        is_standalone = request.guide is None and not request.continues_prompt
        self.text = Detokenizer(params.stop, is_standalone and tables.pieces.drops_first_space)
        self.finish_reason: FinishReason | None = None
        self.stop_reason: str | int | None = None
        self.complete = False
        self.closed_early = False
        self.warnings: list[ReplyWarning] = []
        self._lookup = PromptLookup(self.tokens, tables.vocabulary, tables.token_of)
        self.is_guided = request.guide is not None
        self.probe: int | None = None
        """The index in `tokens` of a forced token that may have cut a value, until its logits have been read."""
        self.rewound_to: int | None = None
        """Set by a revision to how many of `tokens` it kept, until the sequence has caught up with that."""
        self._request = request
        self._tables = tables
        self._budget = min(params.max_tokens or room, room)
        self._guide_state: GuideState | None = None
        self._thinking = request.thinking or Thinking()
        self._reasoning = ReasoningState(self._thinking, tables.vocabulary)
        end_of_turn = () if request.end_of_turn is None else (request.end_of_turn,)
        self._all_stops = frozenset((*tables.vocabulary.stop_ids, *end_of_turn, *params.stop_token_ids))
        self._active_stops = frozenset(params.stop_token_ids) if params.ignore_eos else self._all_stops
        if params.max_tokens and params.max_tokens > room:
            self._warn(
                "max_tokens_reduced", f"max_tokens was cut from {params.max_tokens} to {room} to fit the context"
            )

    def __len__(self) -> int:
        return len(self.forced)

    def begin(self) -> None:
        """Creates the matcher, and appends any tokens that are forced before the first sample."""
        request = self._request
        if tokens_to_score := request.tokens_to_score or request.dictated:
            for token in tokens_to_score:
                self._append(token, forced=True, shown=False)
            self.finish_reason = "stop"
            return
        if request.guide is not None:
            self._guide_state = self._new_guide_state()
        if not self._reasoning.is_over:
            self._reasoning.plan(self._budget, self._guide_state.needed if self._guide_state else 0)
            self._continue_reasoning()
        elif self._guide_state is not None:
            self._check_end()
            self._write_forced()

    @property
    def settled(self) -> int:
        """How many of `tokens` no revision will replace, and are known to be reasoning or answer."""
        return len(self.tokens) - len(self._reasoning.pending)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return ()

    def take_text(self) -> str:
        """Returns the settled text that is new since the last call."""
        return self.text.take(final=self.finish_reason is not None)

    @property
    def can_draft(self) -> bool:
        """Whether drafts are allowed: no logprobs, and a matcher that rolls back."""
        if self.params.logprobs is not None:
            return False
        if not self._reasoning.is_over:
            return self._reasoning.is_open
        return self._guide_state is None or self._guide_state.rolls_back

    def guess(self, drafted: Sequence[int]) -> Guess | None:
        """Proposes the token that follows `drafted`. Call it inside `speculating`, after advancing by `drafted`."""
        if (
            self._guide_state
            and self._reasoning.is_over
            and (token := self._guide_state.likely_forced_token()) is not None
        ):
            return Guess(token, "forced")
        return self._lookup.guess(drafted)

    def try_draft_token(self, token: int, offset: int) -> list[int] | None:
        """Advances the guide by `token` and the tokens forced after it, and returns them all.

        Call it inside `speculating`, `offset` tokens into the draft. Returns None if the guide rejects `token`, or if
        the output or the reasoning block would end there.
        """
        run, guide_state = [token], self._guide_state
        if self._reasoning.is_open:
            return run if self._reasoning.stays_open_after(token, offset) else None
        if guide_state is not None:
            if not guide_state.try_token(token):
                return None
            for forced in islice(guide_state.forced_tokens(), _MAX_FORCED_IN_DRAFT):
                guide_state.advance(forced)
                run.append(forced)
            if guide_state.must_stop:
                return None
        return run if len(self) + offset + len(run) < self._budget else None

    @contextmanager
    def speculating(self) -> Iterator[None]:
        """Rolls the guide back to the committed tokens on exit."""
        try:
            yield
        finally:
            if self._guide_state is not None:
                self._guide_state.rollback_to(len(self) - self._reasoning.length)

    def mask_rows(self, pool: MaskPool, draft: Sequence[int], sample_offsets: Sequence[int]) -> list[int]:
        """Returns the pool row of the mask after `draft[:offset]`, for each of `sample_offsets`."""
        if self._reasoning.is_over and not draft:
            return [self._mask_row(pool, len(self.forced))]
        if self._reasoning.is_open:
            return [pool.row("reasoning", lambda: self._tables.free_mask)] * len(sample_offsets)
        if not self._reasoning.may_answer:
            options = self._reasoning.options
            return [pool.row(options, lambda: mask_of(options, self._tables.vocabulary.size))] * len(sample_offsets)
        rows = []
        with self.speculating():
            for before, offset in pairwise([0, *sample_offsets]):
                if self._guide_state is not None:
                    for token in draft[before:offset]:
                        self._guide_state.advance(token)
                rows.append(self._mask_row(pool, len(self) + offset))
        return rows

    def _mask_row(self, pool: MaskPool, length: int) -> int:
        allow = self._stops(length)
        if self._guide_state is None:
            key: Hashable = "free"
            refuse = self._all_stops if length < self.params.min_tokens else _NONE
        else:
            key = mask_key(self._guide_state.matcher)
            refuse = self._all_stops - allow
        if self._request.thinking is not None:
            allow |= self._reasoning.options
            refuse |= self._thinking.reserved - allow
        return pool.row((key, allow, refuse), self._mask, allow, refuse)

    def extend(self, sample: SampledToken) -> None:
        """Appends a sampled token, and any tokens that the guide forces after it."""
        token = sample.token
        if not self._reasoning.is_over:
            if self._reasoning.is_open or token in self._reasoning.options:
                return self._extend_reasoning(token)
            self._begin_answer()
        stops = self._stops(len(self.forced))
        if self._guide_state is not None:
            was_closed = self._guide_state.closed_early
            token = self._guide_state.within_budget(token, sample.scores, stops)
            is_first = self._guide_state.closed_early and not (was_closed or self._guide_state.is_overworked)
            if is_first and (loop := self._loop(SHORT_LOOP)):
                self._warn_of(loop)
        # Under a guide, EOS is never text. A suppressed EOS is sampled only if nothing else is allowed, so stop.
        if token in stops or (self._guide_state is not None and token in self._tables.vocabulary.stop_ids):
            self._commit_stop(token)
        else:
            self._extend_answer(token, sample)
        return None

    def _new_guide_state(self) -> GuideState:
        request, tables = self._request, self._tables
        assert request.guide is not None
        retokenizer = tables.retokenizer if request.force_tokens else None
        return GuideState(request.guide, tables.vocabulary, retokenizer, self._budget, request.on_length != "truncate")

    def _extend_answer(self, token: int, sample: SampledToken) -> None:
        """`token` is that of `sample`, unless the budget has replaced it."""
        self._commit(token, forced=False)
        if self.is_guided:
            self._write_forced()

    def _extend_reasoning(self, token: int) -> None:
        """Appends a token that comes before the answer. EOS closes the block, since the answer must still follow."""
        reasoning = self._reasoning
        if not reasoning.is_open:
            self._extend_opening(token)
        elif token in self._tables.vocabulary.stop_ids and not reasoning.is_closing(token):
            self._write_reasoning(self._thinking.end)
        else:
            self._write_reasoning([token], forced=False)
        if reasoning.is_open and len(self) % LOOP_CHECK_INTERVAL == 0 and (loop := self._loop(LONG_LOOP)):
            self._warn_of(loop)
            if self._may_shrink_budget:
                reasoning.shrink_budget()
        self._continue_reasoning()

    def _extend_opening(self, token: int) -> None:
        """While the answer could start with the same tokens as the opening, the guide follows them too."""
        reasoning, guide_state = self._reasoning, self._guide_state
        was_pending = bool(reasoning.pending)
        self._write_reasoning([token], forced=False)
        if reasoning.pending and reasoning.may_answer:
            is_answer_too = guide_state.try_token(token) if guide_state else self._tables.vocabulary.tokens[token]
            if not is_answer_too:
                self._write_reasoning(self._thinking.start[len(reasoning.pending) :])
        if was_pending and reasoning.is_open and guide_state:
            self._guide_state = self._new_guide_state()

    def _continue_reasoning(self) -> None:
        """Writes what is fixed, and begins the answer if nothing else may come."""
        reasoning = self._reasoning
        if reasoning.is_due:
            if reasoning.spent:
                self._warn("reasoning_cut", f"the reasoning was ended after {reasoning.spent} tokens")
            self._write_reasoning(self._thinking.end)
        while not reasoning.may_answer and len(reasoning.options) == 1 and len(self) < self._budget:
            self._write_reasoning(reasoning.options)
        if len(self) == self._budget or (reasoning.may_answer and not reasoning.options):
            self._begin_answer()
            self._check_end()
            self._write_forced()

    def _write_reasoning(self, tokens: Iterable[int], forced: bool = True) -> None:
        for token in islice(tokens, self._budget - len(self)):
            self._reasoning.take(token)
            self._append(token, forced, shown=False)

    def _begin_answer(self) -> None:
        reasoning = self._reasoning
        reasoning.leave()
        while reasoning.pending:
            self._adopt(reasoning.pending.pop(0))
        if self._guide_state is not None:
            self._guide_state.reset_budget(self._budget - reasoning.length)

    def _adopt(self, token: int) -> None:
        """Adds to the answer's text a token that was appended as the start of an opening."""
        self.text.append(self._tables.pieces.read(token, self.params.skip_special_tokens))

    @property
    def _may_shrink_budget(self) -> bool:
        """Whether a repetition may end the output: no `max_tokens` or `ignore_eos`, and `min_tokens` is reached."""
        return self.params.max_tokens is None and not self.params.ignore_eos and len(self) >= self.params.min_tokens

    @property
    def _closing(self) -> bool:
        return self._guide_state is not None and (self._guide_state.closed_early or self._guide_state.is_overworked)

    @property
    def _was_closed(self) -> bool:
        """Whether the budget has ended the text, or a part of it."""
        return self._closing

    def _stops(self, length: int) -> frozenset[int]:
        """Returns the stop tokens allowed in the guide's current state, after `length` output tokens."""
        if length < self.params.min_tokens or (self._guide_state and not self._guide_state.matcher.is_complete):
            return _NONE
        return self._active_stops

    def _mask(self, allow: frozenset[int], refuse: frozenset[int]) -> Mask:
        mask = self._guide_state.matcher.mask() if self._guide_state else self._tables.free_mask
        narrowed = edited(mask, allow, refuse)
        # If suppressing stop tokens empties the mask, the guide wins: it may need one of `stop_token_ids` as text.
        return narrowed if narrowed.any() else mask

    def _write_forced(self) -> None:
        if self._guide_state is not None and self.finish_reason is None and self._guide_state.has_forced_bytes:
            for token in self._guide_state.forced_tokens():
                self._commit(token, forced=True)
                if self.finish_reason is not None:
                    break

    def _commit(self, token: int, forced: bool) -> None:
        if self._guide_state is not None:
            self._guide_state.advance(token)
        matches = self._append(token, forced, shown=True)
        if matches and len(self) > self.params.min_tokens:
            for match in matches:
                if self._stop_at(match):
                    return
        if len(self.forced) % LOOP_CHECK_INTERVAL == 0:
            self._look_for_loop()
        self._check_end()

    def _commit_stop(self, token: int) -> None:
        if self._guide_state is not None and not self._guide_state.matcher.is_complete:
            raise GenerationError("guide_failed", "the guide allowed only a stop token, but the text is not complete")
        self._append(token, forced=False, shown=self._guide_state is None and self.params.include_stop_str_in_output)
        self.stop_reason = token if token in self.params.stop_token_ids else None
        self._finish("stop", complete=self._guide_state is not None)

    def _append(self, token: int, forced: bool, shown: bool) -> list[StopMatch]:
        self.tokens.append(token)
        self.forced.append(forced)
        return self.text.append(self._tables.pieces.read(token, self.params.skip_special_tokens)) if shown else []

    def _stop_at(self, match: StopMatch) -> bool:
        """Ends the output at a stop string and returns True, unless that would violate the constraint."""
        length = match.end if self.params.include_stop_str_in_output else match.start
        if self._guide_state is not None and not self._guide_state.accepts(self.text.text[:length]):
            self._warn("stop_string_ignored", f"stopping at {match.stop!r} would have broken the constraint")
            return False
        self.text.cut(length)
        self.stop_reason = match.stop
        self._finish("stop", complete=self._guide_state is not None)
        return True

    def _look_for_loop(self) -> None:
        """Warns of a long repetition and, where allowed, shrinks the budget to end the output."""
        loop = self._loop(LONG_LOOP)
        if loop is None or (self._guide_state and self._guide_state.is_loop_required(len(loop.unit))):
            return
        self._warn_of(loop)
        if self._may_shrink_budget and self._guide_state:
            self._budget = self._reasoning.length + self._guide_state.shrink_budget(self._spare_tokens())
        elif self._may_shrink_budget:
            self._budget = len(self)

    def _spare_tokens(self) -> int:
        """What a repetition must leave of the budget, besides a shortest completion."""
        return 0

    def _loop(self, min_length: int) -> Loop | None:
        return find_loop(self.tokens[-min(len(self), LOOP_WINDOW) :], min_length) if len(self) >= min_length else None

    def _warn_of(self, loop: Loop) -> None:
        unit_text = b"".join(map(self._tables.pieces.read, loop.unit)).decode(errors="replace")
        place = place_in_json(self.text.text)
        message = f"the reply repeats {unit_text[:60]!r} at least {loop.repeats} times"
        self._warn("repetition", f"{message}, at {place[:200]}" if place else message)

    def _check_end(self) -> None:
        if self._guide_state is not None and self._guide_state.must_stop:
            self._finish("stop", complete=True)
        elif len(self.forced) == self._budget:
            self._finish("length", complete=self._guide_state is not None and self._guide_state.matcher.is_complete)

    def _finish(self, reason: FinishReason, complete: bool) -> None:
        self.finish_reason, self.complete = reason, complete
        if reason == "length" and not self._closing and (loop := self._loop(SHORT_LOOP)):
            self._warn_of(loop)
        if self._guide_state is not None and self._guide_state.is_overworked:
            self._warn("mask_too_costly", "a mask needed more work than the limit, so the guide closed the reply")
        if self._guide_state is None:
            self.text.flush()
        elif not complete:
            if self._guide_state.budget_too_small:
                self._warn("budget_too_small", f"the guide knows no valid text of at most {self._budget} tokens")
        elif self._request.on_length == "close_as_stop":
            # The finish reason becomes "stop", so only this flag shows that the budget ended the output.
            self.closed_early = self._was_closed or reason == "length"
            self.finish_reason = "stop"
        elif self._was_closed:
            self.closed_early, self.finish_reason = True, "length"

    def _warn(self, code: str, message: str) -> None:
        if all(warning.code != code for warning in self.warnings):
            self.warnings.append(ReplyWarning(code, message))
