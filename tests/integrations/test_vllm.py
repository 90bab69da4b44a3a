"""The plug-in, in a stand-in for the part of vLLM 0.35 that it touches."""

import json
import logging
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace as Namespace

import numpy as np
import pytest
import torch
from support.guides import accepts, compile_guide, set_bits

import maskwright as mw
from maskwright.integrations import versions
from maskwright.integrations.vllm import register

FIELDS = {"name": {"type": "string"}, "count": {"type": "integer"}}
RECORD = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
MAX_DRAFTS = 3
PROMPT_TOKENS = 5
UNSET = dict.fromkeys(["json", "regex", "choice", "grammar", "json_object", "structural_tag", "whitespace_pattern"])


class ValidationError(ValueError):
    pass


class Params(Namespace):
    def _validate_structured_outputs(self, model_config, structured_outputs_config, tokenizer):
        self.structured_outputs._backend = "xgrammar"


class Request(Namespace):
    @property
    def num_output_tokens(self):
        return len(self.output)

    @property
    def grammar(self):
        return self.structured_output_request.grammar


class Manager(Namespace):
    """A grammar sees no token up to the end of the reasoning. Each request has a row for every draft, and one more."""

    def grammar_init(self, request):
        request.structured_output_request.grammar = self.executor.submit(str, "vLLM's own")

    def _get_constraint_bounds(self, request, spec_tokens):
        ends = self.vllm_config.reasoning_config.reasoning_end_token_ids
        if not ends or ends[0] in request.output:
            return 0, 0
        return (1 + [*spec_tokens, ends[0]].index(ends[0]),) * 2

    def grammar_bitmask(self, requests, structured_output_request_ids, scheduled_spec_decode_tokens):
        words = -(-len(self.tokenizer) // 32)
        bitmask = torch.full((len(structured_output_request_ids) * (MAX_DRAFTS + 1), words), -1, dtype=torch.int32)
        for position, name in enumerate(structured_output_request_ids):
            grammar, drafts = requests[name].grammar, scheduled_spec_decode_tokens.get(name, [])
            taken = 0
            for row in range(self._get_constraint_bounds(requests[name], drafts)[0], len(drafts) + 1):
                if grammar.is_terminated():
                    break
                grammar.fill_bitmask(bitmask, position * (MAX_DRAFTS + 1) + row)
                if row == len(drafts) or not grammar.accept_tokens(name, [drafts[row]]):
                    break
                taken += 1
            grammar.rollback(taken)
        return bitmask.numpy()


class Vllm:
    def __init__(self, tokenizer, pool):
        self.Params, self.Manager = type("SamplingParams", (Params,), {}), type("Manager", (Manager,), {})
        self.tokenizer, self.vocabulary = tokenizer, mw.Vocabulary.from_tokenizer(tokenizer)
        self.config = Namespace(
            model_config=Namespace(is_diffusion=False, max_model_len=200, get_vocab_size=lambda: len(tokenizer)),
            structured_outputs_config=Namespace(disable_any_whitespace=False),
            reasoning_config=Namespace(reasoning_end_token_ids=None),
        )
        self.manager = self.Manager(
            vllm_config=self.config, tokenizer=tokenizer, executor=pool, _use_async_grammar_compilation=True
        )

    def validate(self, extra_args=None, **constraint):
        asked = Namespace(**UNSET | {"disable_any_whitespace": False} | constraint)
        params = self.Params(structured_outputs=asked, all_stop_token_ids=self.vocabulary.stop_ids)
        params.extra_args = extra_args
        params._validate_structured_outputs(
            self.config.model_config, self.config.structured_outputs_config, self.tokenizer
        )
        return params

    def admit(self, max_tokens=30, **fields):
        request = Request(sampling_params=self.validate(**fields), structured_output_request=Namespace(), output=[])
        request.max_tokens, request.num_prompt_tokens = max_tokens, PROMPT_TOKENS
        self.manager.grammar_init(request)
        request.structured_output_request.grammar = request.grammar.result()
        return request

    def generate(self, request, seed=0, max_drafts=0):
        """Samples at random from the masks, and takes every draft that they allow. Returns the constrained text."""
        rng, answer = random.Random(seed), []
        limit = min(request.max_tokens, self.config.model_config.max_model_len - PROMPT_TOKENS)
        likely = [*self.tokenizer.encode("a"), *(self.config.reasoning_config.reasoning_end_token_ids or ())]
        while len(request.output) < limit and not request.grammar.is_terminated():
            drafts = rng.choices(likely, [9, 1][: len(likely)], k=rng.randint(0, max_drafts))
            rows = self.manager.grammar_bitmask({"r": request}, ["r"], {"r": drafts})
            for row, draft in zip(rows, [*drafts, None][: limit - len(request.output)], strict=False):
                options = [token for token in set_bits(row) if token < len(self.tokenizer)]
                token = draft if draft in options else rng.choice(options)
                if self.manager._get_constraint_bounds(request, [])[0] == 0:
                    assert request.grammar.accept_tokens("r", [token])
                    answer.append(token)
                request.output.append(token)
                if token != draft:
                    break
        return self.vocabulary.decode(answer).decode()


@pytest.fixture
def stock(host_modules, monkeypatch, tokenizer):
    with ThreadPoolExecutor(1) as pool:
        vllm = Vllm(tokenizer, pool)
        host_modules(
            {
                "vllm.exceptions": {"VLLMValidationError": ValidationError},
                "vllm.sampling_params": {"SamplingParams": vllm.Params, "check_json_nesting": lambda schema: None},
                "vllm.v1.structured_output": {"StructuredOutputManager": vllm.Manager},
                "vllm.v1.structured_output.backend_types": {"StructuredOutputGrammar": object},
            }
        )
        monkeypatch.setattr(versions, "version", lambda host: "0.35.1")
        monkeypatch.setenv("MASKWRIGHT_VLLM", "1")
        yield vllm


@pytest.fixture
def vllm(stock):
    register()
    register()  # as vLLM may
    return stock


def test_nothing_changes_unless_it_is_asked_for(stock, monkeypatch):
    monkeypatch.delenv("MASKWRIGHT_VLLM")
    register()
    assert stock.admit(regex="a").grammar == "vLLM's own"


def test_an_untested_version_gets_a_warning(stock, monkeypatch, caplog):
    register()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    monkeypatch.setattr(versions, "version", lambda host: "0.36.0")
    register()
    assert "tested with vllm 0.35, and this is vllm 0.36.0" in caplog.text


def test_a_vllm_whose_methods_changed_keeps_all_of_them(stock, caplog):
    stock.Manager.grammar_bitmask = lambda self, requests: None
    register()
    assert "grammar_bitmask takes ['requests']" in caplog.text and stock.admit(regex="a").grammar == "vLLM's own"


def test_structural_tags_stay_with_vllm(vllm):
    assert vllm.admit(structural_tag="{}").grammar == "vLLM's own"


def test_a_tokenizer_that_cannot_be_read_stays_with_vllm(vllm, caplog):
    vllm.tokenizer = object()
    assert vllm.admit(regex="a").grammar == "vLLM's own" and "cannot read this tokenizer" in caplog.text


@pytest.mark.parametrize(
    ("fields", "constraint"),
    [
        ({"json": RECORD}, mw.JsonSchema(RECORD)),
        ({"json": json.dumps(RECORD), "disable_any_whitespace": True}, mw.JsonSchema(RECORD, "compact")),
        ({"json_object": True}, mw.JsonSchema({"type": "object"})),
        ({"json": {"type": "string", "x-quote-from": ["ab"], "minLength": 2}}, mw.Choice(['"ab"'])),
        ({"regex": "[a-z]+!"}, mw.Regex("[a-z]+!")),
        ({"choice": ["yes", "no"]}, mw.Choice(["yes", "no"])),
        ({"grammar": 'root ::= "(" root ")" | [a-z]+'}, mw.Grammar('root ::= "(" root ")" | [a-z]+')),
    ],
)
@pytest.mark.parametrize("max_drafts", [0, MAX_DRAFTS])
def test_a_reply_is_valid_within_max_tokens(vllm, fields, constraint, max_drafts):
    for seed in range(5):
        assert accepts(compile_guide(constraint), vllm.generate(vllm.admit(**fields), seed, max_drafts))


def test_a_reply_closes_before_the_context_ends(vllm):
    assert vllm.generate(vllm.admit(10_000, regex="(?s).{150,}!!!!")).endswith("!!!!")


@pytest.mark.parametrize("max_drafts", [0, MAX_DRAFTS])
def test_reasoning_ends_in_time_for_the_answer(vllm, max_drafts):
    end = vllm.tokenizer.convert_tokens_to_ids("<fim_suffix>")
    vllm.config.reasoning_config.reasoning_end_token_ids = [end]
    for seed in range(20):
        request = vllm.admit(40, json=RECORD)
        assert json.loads(vllm.generate(request, seed, max_drafts)).keys() == {"name", "count"}
        assert request.output.index(end) < 20


def test_a_request_cannot_stop_while_it_reasons(vllm):
    vllm.config.reasoning_config.reasoning_end_token_ids = [0]
    row = vllm.manager.grammar_bitmask({"r": vllm.admit(regex="a")}, ["r"], {})[0]
    assert set_bits(~row) == sorted(vllm.vocabulary.stop_ids)


def test_close_as_stop_leaves_room_for_the_stop_token(vllm):
    request = vllm.admit(json=RECORD, extra_args={"on_length": "close_as_stop"})
    assert json.loads(vllm.generate(request)) and request.output[-1] in vllm.vocabulary.stop_ids


def test_a_bad_constraint_is_refused_before_it_reaches_the_engine(vllm):
    for _ in range(2):
        with pytest.raises(ValidationError, match="this group is never closed"):
            vllm.validate(regex="(a")


def test_one_that_is_slow_to_check_fails_its_future(vllm):
    vllm.validate(regex="a" * 50_000 + "(")
    with pytest.raises(mw.ConstraintError, match="this group is never closed"):
        vllm.admit(regex="a" * 50_000 + "(")


def test_a_fault_in_a_step_fails_that_request_alone(vllm):
    requests = {"faulty": vllm.admit(regex="a"), "healthy": vllm.admit(regex="b")}
    del requests["faulty"].max_tokens
    bitmask = vllm.manager.grammar_bitmask(requests, list(requests), {})
    assert set_bits(bitmask[0]) == sorted(vllm.vocabulary.stop_ids)
    assert not requests["faulty"].grammar.accept_tokens("faulty", set_bits(bitmask[0])[:1])
    assert set_bits(bitmask[MAX_DRAFTS + 1]) == vllm.tokenizer.encode("b")


def test_validating_drafts_and_resetting_leave_the_first_mask(vllm):
    request = vllm.admit(regex="xyz")
    first = vllm.manager.grammar_bitmask({"r": request}, ["r"], {})
    x, y = vllm.tokenizer.encode("xy")
    assert request.grammar.validate_tokens([x, y, x]) == [x, y] and request.grammar.accept_tokens("r", [x])
    request.grammar.reset()
    assert np.array_equal(vllm.manager.grammar_bitmask({"r": request}, ["r"], {}), first)
