"""The plug-in, in a stand-in for the part of SGLang 1.0 that it touches."""

import json
import random
from types import SimpleNamespace as Namespace

import pytest
import torch
from support.guides import set_bits

from maskwright.integrations.sglang import register

SCHEMA = json.dumps({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]})


class Base:
    pass


class Invalid(str):
    pass


class Reasoner(Namespace):
    pass


class XGrammar:
    set_token_filter = allocate_vocab_mask = move_vocab_mask = apply_vocab_mask = None

    def __init__(self, tokenizer, vocab_size, model_eos_token_ids):
        pass

    def dispatch_structural_tag(self, key_string):
        return "XGrammar's own"


@pytest.fixture
def sglang(host_modules, tokenizer):
    choices, factories = [], {}
    manager = type("GrammarManager", (), {"_apply_request_reasoning_config": lambda self, req: None})
    unpublished = Namespace(is_config_namespace_published=lambda name: False)
    modules = {
        "arg_groups.choices": {"add_grammar_backend_choices": choices.extend},
        "constrained.base_grammar_backend": {
            "BaseGrammarBackend": Base,
            "BaseGrammarObject": Base,
            "GrammarStats": Namespace,
            "InvalidGrammarObject": Invalid,
            "register_grammar_backend": factories.__setitem__,
        },
        "constrained.grammar_manager": {"GrammarManager": manager},
        "constrained.reasoner_grammar_backend": {"ReasonerGrammarBackend": None, "ReasonerGrammarObject": Reasoner},
        "constrained.xgrammar_backend": {"XGrammarGrammarBackend": XGrammar},
        "parser.reasoning_parser": {"ReasoningParser": None},
        "runtime_context": {"get_context": lambda: unpublished, "get_serving": None},
    }
    host_modules({f"sglang.srt.{name}": attributes for name, attributes in modules.items()})
    register()
    [name] = choices

    def admit(grammar, max_new_tokens=None, stop_token_ids=None):
        params = Namespace(max_new_tokens=max_new_tokens, stop_token_ids=stop_token_ids, custom_params=None)
        manager()._apply_request_reasoning_config(Namespace(grammar=grammar, sampling_params=params))
        return grammar

    def masks(*grammars):
        bitmask = torch.full((len(grammars), -(-len(tokenizer) // 32)), -1, dtype=torch.int32)
        grammars[0].fill_vocab_mask_batched(list(enumerate(grammars)), bitmask)
        return [set_bits(row) for row in bitmask.numpy()]

    backend = factories[name](Namespace(), tokenizer, len(tokenizer), {tokenizer.eos_token_id})
    return Namespace(backend=backend, admit=admit, masks=masks)


@pytest.mark.parametrize("seed", range(5))
def test_a_reply_is_valid_within_max_new_tokens(sglang, vocabulary, seed):
    grammar, rng, tokens = sglang.admit(sglang.backend.dispatch_json(SCHEMA), 12), random.Random(seed), []
    while len(tokens) < 12 and not grammar.is_terminated():
        tokens.append(rng.choice(sglang.masks(grammar)[0]))
        grammar.accept_token(tokens[-1])
    assert json.loads(vocabulary.decode(tokens)).keys() == {"name"}


def test_a_copy_starts_afresh_and_takes_its_requests_stop_tokens(sglang, tokenizer):
    [x], grammar = tokenizer.encode("x"), sglang.backend.dispatch_regex("x?")
    grammar.accept_token(x)
    copy = sglang.admit(grammar.copy(), stop_token_ids={0})
    assert sglang.masks(grammar, copy) == [[tokenizer.eos_token_id], [0, tokenizer.eos_token_id, x]]


def test_a_token_outside_the_mask_raises_only_in_accept_token(sglang, tokenizer):
    [x], grammar = tokenizer.encode("x"), sglang.backend.dispatch_ebnf('root ::= "x"')
    assert not grammar.try_accept_tokens([x, x])
    grammar.accept_token(x)
    with pytest.raises(ValueError, match="not allowed"):
        grammar.accept_token(x)
    grammar.rollback(1)
    assert sglang.masks(grammar) == [[x]]


def test_reasoning_is_limited_and_spends_the_budget(sglang, tokenizer):
    reasoner = Reasoner(grammar=sglang.backend.dispatch_regex("xxx|y"), reasoning_in_grammar=False, think_end_ids=[0])
    reasoner.max_think_tokens, reasoner.think_excluded_token_ids, reasoner._num_accepted = -1, None, 18
    sglang.admit(reasoner, 20)
    assert (reasoner.max_think_tokens, reasoner.think_excluded_token_ids) == (9, [tokenizer.eos_token_id])
    assert sglang.masks(reasoner.grammar) == [tokenizer.encode("y")]


def test_a_bad_constraint_carries_our_message(sglang):
    refusal = sglang.backend.dispatch_regex("(a")
    assert isinstance(refusal, Invalid) and "this group is never closed" in refusal


def test_structural_tags_stay_with_xgrammar(sglang):
    assert sglang.backend.dispatch_structural_tag("{}") == "XGrammar's own"
