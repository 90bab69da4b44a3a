import gc
import math
import multiprocessing
import threading

import pytest
from pydantic import BaseModel
from support.chat_models import family_tokenizer
from support.models import MockModel, prefers, says, tiny_model

import maskwright as mw
from maskwright.runtime import Runtime

HI = [{"role": "user", "content": "Hi"}]


class Item(BaseModel):
    name: str


class Order(BaseModel):
    item: Item
    count: int


def test_one_prompt_gives_one_result_and_a_list_gives_a_list(llm):
    result = llm.generate("Hello")
    assert (result.text, result.finish_reason, result.parsed, result.warnings) == (" world", "stop", None, ())
    assert [result.text for result in llm.generate(["Hello", "Say:"])] == [" world", "Hello world"]
    assert llm.chat([HI, HI]) == [llm.chat(HI)] * 2
    assert llm.generate([]) == llm.chat([]) == []


def test_each_prompt_may_have_its_own_constraint(llm, model, vocabulary):
    model.script = says(vocabulary, '{"item": {"name": "tea"}, "count": 2}')
    constraints = [mw.JsonSchema(Order), mw.JsonSchema(Order.model_json_schema()), mw.Choice(["yes"]), None]
    order = Order(item=Item(name="tea"), count=2)
    assert [result.parsed for result in llm.chat([HI] * 4, constraints)] == [order, order.model_dump(), "yes", None]


def test_prompts_run_as_one_batch(llm, model):
    firsts = []
    model.script = lambda tokens: firsts.append(tokens[0]) or {50: 50.0}
    llm.generate(["a", "b"], max_tokens=3)
    assert len(firsts) == 6 and set(firsts[:2]) == set(firsts)


def test_a_text_that_was_closed_is_parsed_and_one_that_was_cut_is_not(llm, model, vocabulary):
    model.script = prefers(vocabulary, "a", ' "')
    closed = llm.chat(HI, mw.JsonSchema(Item), max_tokens=12)
    cut = llm.chat(HI, mw.JsonSchema(Item), max_tokens=12, on_length="truncate")
    assert (closed.finish_reason, closed.closed_early, closed.parsed.name[-2:]) == ("length", True, "aa")
    assert (cut.finish_reason, cut.closed_early, cut.parsed) == ("length", False, None)


def test_warnings_are_the_servers(llm, model, vocabulary):
    model.script = says(vocabulary, "{}")
    result = llm.chat(HI, mw.JsonSchema({"type": "object"}), max_tokens=5000)
    assert {warning.code for warning in result.warnings} == {"json_not_requested", "max_tokens_reduced"}


def test_a_failed_reply_raises(llm, model):
    model.script = lambda tokens: {5: math.nan}
    with pytest.raises(Exception, match="NaN") as caught:
        llm.generate("a")
    assert caught.value.code == "non_finite_logits"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((["a", "b"], [None, mw.Regex("(")]), {}, mw.ConstraintError, None),
        ((["a", "b"], [None]), {}, ValueError, "1 constraints for 2 prompts"),
        (("a", {"type": "object"}), {}, TypeError, "JsonSchema"),
        ((HI,), {}, TypeError, "use chat"),
        (("a" * 2000,), {}, ValueError, "2000 tokens"),
        (("\ud800",), {}, ValueError, "surrogate"),
        (("a",), {"temperature": -1}, ValueError, "temperature"),
        (("a",), {"temprature": 1}, TypeError, "temprature"),
        (("a",), {"n": 0}, ValueError, "n must be"),
        (("a",), {"tools": [5]}, ValueError, "not 5"),
        ((["a"],), {"temprature": 1, "return_exceptions": True}, TypeError, "temprature"),
        (("a", threading.Thread), {}, mw.ConstraintError, "Pydantic cannot make a schema of"),
    ],
)
def test_a_mistake_is_raised_before_anything_is_generated(llm, model, arguments, options, error, message):
    before = model.passes
    with pytest.raises(error, match=message):
        llm.generate(*arguments, **options)
    assert model.passes == before


def test_a_folder_loads_with_settings_and_its_thread_ends_when_it_is_dropped(tmp_path, tokenizer):
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    before = set(threading.enumerate())
    llm = mw.LLM(tmp_path, max_model_len=4, chat_template="{{ messages[0].content }}")
    [engine_thread] = [thread for thread in set(threading.enumerate()) - before if thread.name == "maskwright-engine"]
    assert len(llm.chat([{"role": "user", "content": "Hello"}], ignore_eos=True).token_ids) == 3
    del llm
    gc.collect()
    assert not engine_thread.is_alive()


def test_a_choice_comes_with_probabilities_on_request(llm, model, vocabulary):
    a, b = (vocabulary.tokens.index(letter) for letter in (b"a", b"b"))
    model.script = lambda tokens: {vocabulary.stop_ids[0]: 50.0} if tokens[-1] in (a, b) else {a: math.log(3)}
    choices = [mw.Choice(["a", "b"]), mw.Choice(["b"])]
    first, second = llm.chat([HI, HI], choices, probabilities=True)
    assert (first.probabilities, second.probabilities) == (pytest.approx({"a": 0.75, "b": 0.25}), {"b": 1})
    assert llm.chat(HI, choices[0]).probabilities is None


@pytest.mark.parametrize(("settings", "reasoning"), [({}, "Hm"), ({"reasoning_parser": "none"}, None)])
def test_reasoning_is_apart_from_the_text(monkeypatch, settings, reasoning):
    tokenizer = family_tokenizer("qwen")
    model = MockModel(len(tokenizer), says(mw.Vocabulary.from_tokenizer(tokenizer), "<think>Hm</think>yes"))
    monkeypatch.setattr(Runtime, "load", lambda config, **_: Runtime.from_model(model, tokenizer, config, **settings))
    with mw.LLM("mock") as llm:
        result = llm.chat(HI, temperature=0)
    assert (result.reasoning, result.text) == (reasoning, "yes" if reasoning else "<think>Hm</think>yes")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_generate_and_leaves_the_parent_alone(llm):
    def child(pipe):
        try:
            llm.generate("Hello", mw.Regex("[a-z]{2,9}"))
        except Exception as error:
            llm.close()
            pipe.send((error.code, str(error)))

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=child, args=[theirs])
    process.start()
    try:
        assert ours.poll(60), "the child hangs"
        code, message = ours.recv()
    finally:
        process.kill()
        process.join()
    assert code == "engine_stopped" and "forked" in message and "spawn" in message
    assert llm.generate("Hello").text == " world"


def test_fields_say_how_far_to_trust_each_value(llm, model, vocabulary):
    model.script = says(vocabulary, '{"name": "Ada"}')
    assert llm.chat(HI, mw.JsonSchema(Item), temperature=0).fields is None
    fields = llm.chat(HI, mw.JsonSchema(Item), temperature=0, fields=True).fields
    assert fields == {"/name": {"probability": pytest.approx(1), "overruled": False}}


def test_a_prompt_that_fails_gives_its_exception_and_the_others_their_results(llm, model, vocabulary):
    hello, poison = model.script, vocabulary.tokens.index(b"!")
    model.script = lambda tokens: {5: math.nan} if tokens[0] == poison else hello(tokens)
    prompts = ["Hello", "a" * 2000, None, "!", "Hello", "Say:"]
    constraints = [None, None, None, None, mw.Regex("("), mw.Choice(["yes"])]
    first, *failed, last = llm.generate(prompts, constraints, return_exceptions=True)
    assert (first.text, last.parsed) == (" world", "yes")
    assert [error.code for error in failed[:3]] == ["context_length_exceeded", "invalid_value", "non_finite_logits"]
    assert isinstance(failed[3], mw.ConstraintError)
    [good, bad] = llm.chat([HI, [{"role": "user"}, 5]], n=2, return_exceptions=True)
    assert [result.text for result in good] == ["Hello world"] * 2 and isinstance(bad, ValueError)
    assert isinstance(llm.generate("a" * 2000, return_exceptions=True), ValueError)


def test_n_gives_a_list_for_each_prompt(llm):
    samples = llm.generate("a", mw.Regex("[x-z]{12}"), n=3, seed=1)
    assert len({sample.text for sample in samples}) == 3
    batch = llm.generate(["a", "b"], [mw.Choice(["1"]), mw.Choice(["2"])], n=2)
    assert [[result.parsed for result in results] for results in batch] == [["1", "1"], ["2", "2"]]
    assert [result.text for result in llm.generate("Hello", n=1)] == [" world"]


@pytest.mark.parametrize(
    ("options", "alternatives"),
    [({"logprobs": True}, 0), ({"logprobs": 0}, 0), ({"logprobs": 2}, 2), ({"logprobs": True, "top_logprobs": 2}, 2)],
)
def test_logprobs_in_either_spelling(llm, model, options, alternatives):
    size = model.config.vocab_size
    model.script = lambda tokens: {50: math.log(size - 1)}
    result = llm.generate("a", max_tokens=2, temperature=0, **options)
    expected = (50, pytest.approx(math.log(0.5), abs=1e-4), alternatives)
    assert [(each.token, each.logprob, len(each.top)) for each in result.logprobs] == [expected] * 2
    assert llm.generate("a", max_tokens=1, logprobs=False).logprobs is None


def test_a_progress_bar_is_drawn_only_on_request(llm, capsys):
    llm.generate(["Hello"] * 3)
    assert capsys.readouterr() == ("", "")
    llm.generate(["Hello", "a" * 2000, "Hello"], progress=True, return_exceptions=True)
    output, errors = capsys.readouterr()
    assert output == "" and "3/3" in errors
