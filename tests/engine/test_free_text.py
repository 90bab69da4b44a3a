"""Replies without a guide: their text, and how they end."""

import random

import pytest
from support.engines import MockEngine
from support.tokenizers import byte_level_tokenizer, sentencepiece_tokenizer

from maskwright.engine import Output
from maskwright.guided import Vocabulary


def test_the_stop_token_counts_but_does_not_show(engine):
    engine.say("Hello world")
    output = engine.ask()
    assert (output.text, output.finish_reason, output.stop_reason) == ("Hello world", "stop", None)
    assert output.token_ids[-1] in engine.vocabulary.stop_ids


def test_a_split_character_streams_whole(engine):
    engine.say("é🦙")
    assert [output.text for output in engine.stream()] == ["", "é", "", "", "", "🦙", ""]


def test_a_character_cut_by_the_budget_shows_as_the_tokenizer_shows_it(engine, tokenizer):
    engine.say("é🦙")
    output = engine.ask(max_tokens=4)
    assert output.text == tokenizer.decode(output.token_ids) == "é\ufffd"


@pytest.mark.parametrize("build", [byte_level_tokenizer, sentencepiece_tokenizer])
@pytest.mark.parametrize("skip", [True, False])
def test_text_reads_as_the_tokenizer_decodes_it(build, skip):
    tokenizer, rng = build(), random.Random(0)
    parts = [" Hello", " ", "world", "é", "🦙", "\n", "<fim_middle>"]
    with MockEngine(tokenizer) as engine:
        for _ in range(30):
            tokens = tokenizer.encode("".join(rng.choices(parts, k=5)))
            engine.follow(lambda so_far, tokens=tokens: {tokens[len(so_far) - 1]: 9})
            output = engine.ask(max_tokens=len(tokens), skip_special_tokens=skip)
            assert output.text == tokenizer.decode(tokens, skip_special_tokens=skip)


def test_a_completion_keeps_its_first_space(sentencepiece_engine):
    sentencepiece_engine.say(" Hello")
    assert sentencepiece_engine.ask().text == "Hello"
    assert sentencepiece_engine.ask(continues_prompt=True).text == " Hello"


@pytest.mark.parametrize(
    ("stop", "include", "text", "reason"),
    [
        (["o w"], False, "Hell", "o w"),
        (["o w"], True, "Hello w", "o w"),
        ("ell", False, "H", "ell"),
        (["Hello world,", "lo"], False, "Hel", "lo"),
        (["Hello"], False, "", "Hello"),
        (["world!", "foxes"], False, "Hello world, the fox", None),
    ],
)
def test_no_part_of_a_stop_string_is_streamed(engine, stop, include, text, reason):
    engine.say("Hello world, the fox")
    output = Output.join(engine.stream(stop=stop, include_stop_str_in_output=include))
    assert (output.text, output.finish_reason, output.stop_reason) == (text, "stop", reason)


def test_text_that_cannot_begin_a_stop_string_is_not_held(engine):
    engine.say("xqzj")
    assert [output.text for output in engine.stream(stop="qzz")] == ["x", "", "", "qzj", ""]


@pytest.mark.parametrize(("include", "text"), [(False, "xq"), (True, "xqz")])
def test_a_stop_token_of_the_request(engine, include, text):
    engine.say("xqzj")
    output = engine.ask(stop_token_ids=[engine.token("z")], include_stop_str_in_output=include)
    assert (output.text, output.finish_reason, output.stop_reason) == (text, "stop", engine.token("z"))


def test_min_tokens_holds_off_every_kind_of_stop(engine):
    engine.prefer(engine.vocabulary.stop_ids[0], "z", "a")
    output = engine.ask(min_tokens=3, stop_token_ids=[engine.token("z")], stop="aa")
    assert (output.text, output.finish_reason, len(output.token_ids)) == ("aaa", "stop", 4)


def test_ignore_eos_goes_on_to_the_budget(engine):
    engine.prefer(engine.vocabulary.stop_ids[0])
    output = engine.ask(ignore_eos=True, max_tokens=2, skip_special_tokens=False)
    assert (output.text, output.finish_reason) == ("<|im_end|>" * 2, "length")


def test_padding_is_never_sampled(tokenizer):
    with MockEngine(tokenizer, Vocabulary.from_tokenizer(tokenizer, size=501)) as engine:
        engine.prefer(500, "a")
        assert engine.ask(max_tokens=2).text == "aa"


def test_bias_and_penalties_reach_the_sampler(engine):
    engine.follow(lambda tokens: {engine.token("a"): 9, engine.token("b"): 8.5})
    assert engine.ask(max_tokens=4, frequency_penalty=1).text == "abab"
    assert engine.ask(max_tokens=4, presence_penalty=1).text == "abaa"
    assert engine.ask(max_tokens=4, repetition_penalty=2, prompt=[engine.token("a")]).text == "baaa"
    assert engine.ask(max_tokens=4, logit_bias={engine.token("c"): 10}).text == "cccc"
