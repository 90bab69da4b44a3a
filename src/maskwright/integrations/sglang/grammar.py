"""SGLang's per-request grammar object, on the native guide."""

import weakref
from collections.abc import Sequence
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject, GrammarStats
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend

from maskwright.guided import Vocabulary
from maskwright.guided.backends.native import NativeGuide
from maskwright.integrations.request_guide import RequestGuide, Row, fill_rows, wants_stop


def bind_request(req: Any) -> None:
    """Gives our grammar, which may be inside SGLang's reasoning wrapper, the request's budget and stop tokens."""
    reasoner = req.grammar if isinstance(req.grammar, ReasonerGrammarObject) else None
    grammar = req.grammar if reasoner is None else reasoner.grammar
    if isinstance(grammar, SglangGrammar):
        with grammar.guide.latching():
            grammar.bind(req.sampling_params, reasoner)


class SglangGrammar(BaseGrammarObject):
    """Only `accept_token` raises, and only `ValueError`, which fails the request."""

    allocate_vocab_mask = staticmethod(XGrammarGrammarBackend.allocate_vocab_mask)
    move_vocab_mask = staticmethod(XGrammarGrammarBackend.move_vocab_mask)
    apply_vocab_mask = staticmethod(XGrammarGrammarBackend.apply_vocab_mask)

    def __init__(self, compiled: NativeGuide, vocabulary: Vocabulary, kind: str, is_cache_hit: bool = False) -> None:
        super().__init__()
        self.grammar_stats = GrammarStats(dispatch_type=kind, is_cache_hit=is_cache_hit)
        self.guide = RequestGuide(compiled, vocabulary.stop_ids)
        self._compiled = compiled
        self._vocabulary = vocabulary
        self._max_tokens: int | None = None
        self._reasoner: Any = None

    def bind(self, params: Any, reasoner: Any) -> None:
        stop_ids = {stop for stop in params.stop_token_ids or () if 0 <= stop < self._vocabulary.size}
        self._max_tokens = params.max_new_tokens
        stop_ids.update(self._vocabulary.stop_ids)
        self.guide = RequestGuide(self._compiled, stop_ids, self._max_tokens, wants_stop(params.custom_params))
        if reasoner is None or reasoner.reasoning_in_grammar or self._max_tokens is None:
            return
        self._reasoner = weakref.proxy(reasoner)
        limit = self.guide.thinking_limit(self._max_tokens, len(reasoner.think_end_ids))
        reasoner.max_think_tokens = limit if reasoner.max_think_tokens < 0 else min(limit, reasoner.max_think_tokens)
        reasoner.think_excluded_token_ids = sorted(self.guide.stop_ids.union(reasoner.think_excluded_token_ids or ()))
        reasoner.enable_token_filter = True

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]):
            raise ValueError("Maskwright's guide failed" if self.guide.has_failed else f"token {token} is not allowed")

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        is_accepted = self.guide.accept(tokens)
        if is_accepted and tokens:
            self.current_token = tokens[-1]
        return is_accepted

    def rollback(self, k: int) -> None:
        self.guide.rollback(k)

    def is_terminated(self) -> bool:
        return self.guide.is_terminated

    def fill_vocab_mask(self, vocab_mask: Any, idx: int) -> None:
        fill_rows([self._row(idx)], vocab_mask.numpy())

    @staticmethod
    def fill_vocab_mask_batched(entries: Sequence[tuple[int, Any]], vocab_mask: Any) -> None:
        rows = []
        for number, grammar in entries:
            if isinstance(grammar, SglangGrammar):
                rows.append(grammar._row(number))
            else:
                grammar.fill_vocab_mask(vocab_mask, number)
        fill_rows(rows, vocab_mask.numpy())

    def copy(self) -> "SglangGrammar":
        """A grammar at the start of the text, for another request."""
        return SglangGrammar(self._compiled, self._vocabulary, self.grammar_stats.dispatch_type, is_cache_hit=True)

    def memory_size_bytes(self) -> int:
        return self._compiled.nbytes

    def _row(self, number: int) -> Row:
        budget = None
        with self.guide.latching():
            if self._max_tokens is not None:  # the wrapper also counts the reasoning tokens
                spent = self._reasoner._num_accepted if self._reasoner else self.guide.num_accepted
                budget = self._max_tokens - spent
        return Row(self.guide, number, budget)
