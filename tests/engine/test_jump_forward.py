"""Jump-forward uses the tokenizer's own tokenization, and needs no extra forward pass."""

import pytest
from support.engines import MockEngine

from maskwright.engine.sampling.jump_forward import Retokenizer
from maskwright.guided import Choice, JsonSchema, Regex, Vocabulary

TEXT = '{"status": "delivered", "destination": "Lisbon"}'
SHIPMENT = JsonSchema(
    {
        "type": "object",
        "properties": {"status": {"enum": ["delivered", "cancelled"]}, "destination": {"type": "string"}},
        "required": ["status", "destination"],
    }
)


def spelled(engine, output):
    """The reply's tokens, with the sampled ones in brackets."""
    pieces = (engine.vocabulary.decode([token]).decode(errors="replace") for token in output.token_ids)
    return "|".join(piece if forced else f"[{piece}]" for piece, forced in zip(pieces, output.forced, strict=True))


def test_only_real_choices_take_a_pass(engine):
    engine.say(TEXT)
    output = engine.ask(SHIPMENT)
    # The tokenizer has ` "$` and ` ""`, which a free string allows and the enum does not.
    assert spelled(engine, output) == '{"|status|":| "|[delivered]|",| "|destination|":|[ "]|[Lisbon]|["}]'
    assert engine.model.passes == 4


def test_a_model_that_likes_single_letters_spells_only_when_asked_to(engine):
    engine.prefer(*"statu", "7")
    assert spelled(engine, engine.ask(Regex("status[0-9]"))) == "status|[7]"
    assert spelled(engine, engine.ask(Regex("status[0-9]"), force_tokens=False)) == "[s]|[t]|[a]|[t]|[u]|[s]|[7]"


def test_a_token_is_held_back_only_if_a_longer_one_is_allowed(engine):
    engine.say("yes,status")
    assert spelled(engine, engine.ask(Choice(["yes,status", "yes,stay"]))) == "yes|,|[status]"
    engine.say("yes,sta1")
    assert engine.ask(Choice(["yes,sta1", "yes,sta2"])).forced[:-1] == (True,) * len(
        engine.vocabulary.encode("yes,sta")
    )


def test_a_reply_that_is_all_forced_needs_no_pass(engine):
    output = engine.ask(Choice([TEXT]))
    assert (output.text, output.finish_reason, engine.model.passes) == (TEXT, "stop", 0)
    assert list(output.token_ids) == engine.vocabulary.encode(TEXT)


def test_forcing_goes_on_after_a_token_that_the_tokenizer_would_have_merged(engine):
    engine.prefer("s")
    output = engine.ask(Choice(["status yes", "no"]))
    assert list(output.token_ids) == [engine.token("s"), *engine.vocabulary.encode("tatus yes")]


@pytest.mark.parametrize("options", [["né status", "nè status"], ["🦙 status", "🦀 status"]])
def test_forced_bytes_may_end_and_start_inside_a_character(engine, options):
    engine.say(options[0])
    output = engine.ask(Choice(options))
    assert (output.text, output.forced[-1]) == (options[0], True)


def test_the_tokens_before_decide_the_spelling(engine):
    def encoder(text):
        return [engine.token(piece) for piece in {"#yes": ["#", "y", "e", "s"], "yes": ["yes"]}[text]]

    vocabulary = Vocabulary(engine.vocabulary.tokens, engine.vocabulary.stop_ids, encoder)
    matcher = engine.compile(Choice(["yes"])).matcher()
    assert list(Retokenizer(vocabulary).retokenize(matcher, b"yes", [])) == [engine.token("yes")]
    matcher = engine.compile(Choice(["yes"])).matcher()
    tokens = Retokenizer(vocabulary).retokenize(matcher, b"yes", [engine.token("#")])
    assert [token for token in tokens if matcher.advance(token)] == [engine.token(letter) for letter in "yes"]


def test_forced_tokens_count_against_the_budget_and_the_penalties(engine):
    output = engine.ask(Choice([TEXT]), max_tokens=3)
    assert (output.text, output.finish_reason) == ('{"status":', "length")
    engine.follow(lambda tokens: {engine.token("1"): 9, engine.token("7"): 8.5})
    assert engine.ask(Regex("1-[17]"), presence_penalty=1).text == "1-7"


@pytest.mark.parametrize("batch_tokens", [3, 512])
def test_forced_tokens_get_the_models_logprobs(tokenizer, batch_tokens):
    with MockEngine(tokenizer, max_num_batched_tokens=batch_tokens) as engine:
        seven, z = engine.token("7"), engine.token("z")
        engine.follow(lambda tokens: {z: 100, seven: 100 - len(tokens) - 20, engine.token(";"): 100 - len(tokens) - 30})
        outputs = engine.stream(Regex(";{5}[0-9];{38}"), logprobs=2)
    assert all([logprob.token for logprob in output.logprobs] == list(output.token_ids) for output in outputs)
    logprobs = [logprob for output in outputs for logprob in output.logprobs]
    expected = [-length - (20 if length == 6 else 30) for length in range(1, 45)]
    assert [logprob.logprob for logprob in logprobs] == pytest.approx(expected)
    assert {tuple(top.piece for top in logprob.top) for logprob in logprobs} == {(b"z", b"7")}
