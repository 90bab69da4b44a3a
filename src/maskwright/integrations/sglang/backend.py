"""SGLang's grammar backend, on the native guide."""

from collections.abc import Callable, Collection
from functools import cache, cached_property, wraps
from typing import Any

from sglang.srt.constrained.base_grammar_backend import BaseGrammarBackend, BaseGrammarObject, InvalidGrammarObject
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_context, get_serving

from maskwright.guided import Constraint, ConstraintError, Grammar, Regex
from maskwright.integrations.compiler import Compiler, json_constraint
from maskwright.integrations.sglang.grammar import SglangGrammar, bind_request


def create_backend(
    server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Collection[int] | None
) -> BaseGrammarBackend:
    """SGLang wraps only its own backends for reasoning, so this one is wrapped here."""
    _hook_requests()
    # Once published, the settings also hold what SGLang derived from the model, such as its reasoning parser.
    settings = get_serving() if get_context().is_config_namespace_published("serving") else server_args
    pattern = getattr(settings, "constrained_json_whitespace_pattern", None)
    backend = SglangBackend(tokenizer, vocab_size, eos_token_ids, pattern)
    if not getattr(settings, "reasoning_parser", None):
        return backend
    parser = ReasoningParser(model_type=settings.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
    if not parser.detector.get_think_end_token_ids(tokenizer):
        return backend
    return ReasonerGrammarBackend(backend, parser, tokenizer, getattr(settings, "enable_strict_thinking", False))


@cache
def _hook_requests() -> None:
    """A grammar is never shown its request. This method sees both, once, before the first mask."""
    original = GrammarManager._apply_request_reasoning_config

    @wraps(original)
    def wrapper(manager: Any, req: Any) -> None:
        original(manager, req)
        bind_request(req)

    GrammarManager._apply_request_reasoning_config = wrapper


class SglangBackend(BaseGrammarBackend):
    """Structural tags, which the tool-call parsers write for XGrammar, stay with it. Its masks have our layout."""

    is_support_token_filter = True
    set_token_filter = staticmethod(XGrammarGrammarBackend.set_token_filter)
    allocate_vocab_mask = staticmethod(XGrammarGrammarBackend.allocate_vocab_mask)
    move_vocab_mask = staticmethod(XGrammarGrammarBackend.move_vocab_mask)
    apply_vocab_mask = staticmethod(XGrammarGrammarBackend.apply_vocab_mask)

    def __init__(
        self, tokenizer: Any, vocab_size: int, eos_token_ids: Collection[int] | None, whitespace_pattern: str | None
    ) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        self._compiler = Compiler(tokenizer, vocab_size, eos_token_ids or None)
        self._whitespace_pattern = whitespace_pattern

    def dispatch_json(self, key_string: str) -> BaseGrammarObject:
        schema = True if key_string == "$$ANY$$" else key_string
        return self._grammar("json", lambda: json_constraint(schema, self._whitespace_pattern))

    def dispatch_regex(self, key_string: str) -> BaseGrammarObject:
        return self._grammar("regex", lambda: Regex(key_string))

    def dispatch_ebnf(self, key_string: str) -> BaseGrammarObject:
        return self._grammar("ebnf", lambda: Grammar(key_string))

    def dispatch_structural_tag(self, key_string: str) -> BaseGrammarObject:
        return self._xgrammar.dispatch_structural_tag(key_string)

    @cached_property
    def _xgrammar(self) -> XGrammarGrammarBackend:
        vocabulary = self._compiler.vocabulary
        return XGrammarGrammarBackend(self._tokenizer, vocabulary.size, list(vocabulary.stop_ids))

    def _grammar(self, kind: str, read: Callable[[], Constraint]) -> BaseGrammarObject:
        try:
            return SglangGrammar(self._compiler.compile(read()), self._compiler.vocabulary, kind)
        except ConstraintError as error:
            return InvalidGrammarObject(str(error))
