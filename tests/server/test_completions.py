"""The shapes of replies, whole and streamed."""

import math

import openai
import pytest
from server.harness import HI, codes_of, error_of, serving, text_of
from support.models import MockModel, tiny_model
from support.tokenizers import sentencepiece_tokenizer

import maskwright

BOTH_ROUTES = pytest.mark.parametrize("route", [{}, {"prompt": "Say:"}], ids=["chat", "text"])


def test_a_chat_reply(server, tokenizer):
    reply = server.reply(model="org/second", user="ignored", seed=None, tools=[])
    prompt_tokens = len(tokenizer.apply_chat_template(HI, add_generation_prompt=True, return_dict=False))
    assert (reply["object"], reply["model"]) == ("chat.completion", "first")
    assert reply["usage"] == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 3,
        "total_tokens": prompt_tokens + 3,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    assert reply["choices"] == [
        {
            "index": 0,
            "message": {"role": "assistant", "content": "Hello world", "refusal": None},
            "logprobs": None,
            "finish_reason": "stop",
            "stop_reason": None,
            "diagnostics": {"backend": None, "closed_early": False, "warnings": []},
        }
    ]


def test_every_shape_of_prompt(server, tokenizer):
    strings = ["Hello", "Say:"]
    ids = [tokenizer.encode(prompt) for prompt in strings]
    assert server.text(prompt=strings[0]) == server.text(prompt=ids[0]) == " world"
    for prompts in (strings, ids):
        reply = server.reply(prompt=prompts, n=2)
        expected = enumerate([" world", " world", "Hello world", "Hello world"])
        assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(expected)
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))


def test_token_limits(server):
    server.prefers("a")
    assert server.text(prompt="Say:") == "a" * 16
    assert server.text(prompt="Say:", guided_regex="a{1,40}") == "a" * 40
    choice = server.choice(max_tokens=9, max_completion_tokens=3)
    assert (text_of(choice), choice["finish_reason"]) == ("aaa", "length")


@BOTH_ROUTES
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "café 🦙\u2028 over the dog"),
        ({"stop": "r the d"}, "café 🦙\u2028 ove"),
        ({"stop": ["the cat"]}, "café 🦙\u2028 over the dog"),
        ({"guided_regex": "[^v]+v"}, "café 🦙\u2028 ov"),
    ],
)
def test_streamed_pieces_add_up_to_the_whole(server, route, fields, expected):
    server.says("café 🦙\u2028 over the dog")
    whole = server.choice(max_tokens=50, **route, **fields)
    *pieces, last = [event["choices"][0] for event in server.events(max_tokens=50, **route, **fields)]
    assert "".join(map(text_of, [*pieces, last])) == text_of(whole) == expected
    assert len(pieces) > 3 and not any(piece["finish_reason"] or "diagnostics" in piece for piece in pieces)
    assert all(last[name] == whole[name] for name in ("finish_reason", "stop_reason", "diagnostics"))


def test_each_streamed_choice_names_its_role_once_and_first(server):
    events = server.events(n=2)
    assert {(event["id"], event["object"]) for event in events} == {(events[0]["id"], "chat.completion.chunk")}
    for index in range(2):
        deltas = [event["choices"][0]["delta"] for event in events if event["choices"][0]["index"] == index]
        assert [delta.get("role") for delta in deltas] == ["assistant", None, None]


@BOTH_ROUTES
def test_usage_in_a_stream(server, route):
    *chunks, last = server.events(stream_options={"include_usage": True}, **route)
    assert (last["choices"], last["usage"]) == ([], server.reply(**route)["usage"])
    assert all(chunk["usage"] is None for chunk in chunks)
    running = server.events(stream_options={"include_usage": True, "continuous_usage_stats": True}, **route)
    assert [chunk["usage"]["completion_tokens"] for chunk in running] == [1, 2, 3, 3]


def test_chat_logprobs(server, tokenizer):
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    server.model.script = lambda tokens: {a: 31.0, b: 30.0}
    fields = {"max_tokens": 2, "logprobs": True, "top_logprobs": 2}
    content = server.choice(**fields)["logprobs"]["content"]
    best = {"token": "a", "bytes": [97], "logprob": pytest.approx(-math.log1p(math.exp(-1)), abs=1e-4)}
    second = {"token": "b", "bytes": [98], "logprob": pytest.approx(-math.log1p(math.e), abs=1e-4)}
    assert content == [{**best, "top_logprobs": [best, second]}] * 2
    streamed = [entry for event in server.events(**fields) for entry in event["choices"][0]["logprobs"]["content"]]
    assert streamed == content


def test_text_logprobs_with_a_split_character(server):
    server.says("Helloé world")
    logprobs = server.choice(prompt="Say:", logprobs=0)["logprobs"]
    assert logprobs["tokens"] == ["Hello", "\\xc3", "\\xa9", " world", "<|im_end|>"]
    assert logprobs["text_offset"] == [0, 5, 6, 6, 12]
    pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
    assert logprobs["top_logprobs"] == [{token: logprob} for token, logprob in pairs]
    parts = [event["choices"][0]["logprobs"] for event in server.events(prompt="Say:", logprobs=0)]
    assert {name: [item for part in parts for item in part[name]] for name in logprobs} == logprobs


def test_sampling_fields_reach_the_engine(server, tokenizer):
    server.prefers("a", "b")
    a = tokenizer.convert_tokens_to_ids("a")
    assert server.text(max_tokens=2, logit_bias={str(a): -100}) == "bb"
    assert server.choice(stop_token_ids=[a])["stop_reason"] == a
    server.model.script = lambda tokens: {}
    texts = [server.text(temperature=1, max_tokens=8, seed=seed) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_sampling_defaults_are_the_models_else_plain_sampling(server, tokenizer):
    def distinct_replies(server, **fields):
        server.model.script = lambda tokens: {50: 1.0}
        reply = server.reply(temperature=None, max_tokens=4, n=4, seed=0, **fields)
        return len(set(map(text_of, reply["choices"])))

    model = MockModel(len(tokenizer))
    model.generation_config.top_k = 1
    with serving(model, tokenizer) as opinionated:
        assert distinct_replies(opinionated) == 1
        assert distinct_replies(opinionated, top_k=0) == distinct_replies(server) == 4


@pytest.mark.parametrize(("text", "code"), [("", "empty_output"), (" \t", "whitespace_only")])
def test_a_blank_reply_says_so(server, text, code):
    server.says(text)
    assert codes_of(server.choice()) == codes_of(server.events()[-1]["choices"][0]) == [code]


def test_sentencepiece_keeps_the_first_character():
    tokenizer = sentencepiece_tokenizer()
    with serving(MockModel(len(tokenizer)), tokenizer) as server:
        for text in ('{"name": 1}', " yes"):
            assert server.text(guided_choice=[text]) == text
        server.says(" yes")
        assert (server.text(prompt="Say:"), server.text()) == (" yes", "yes")


def test_padding_beyond_the_tokenizer_is_never_written(tokenizer):
    with serving(tiny_model(vocab_size=len(tokenizer) + 37), tokenizer) as server:
        assert server.text(guided_choice=["yes", "no"], logit_bias={str(len(tokenizer) + 36): 100}) in ("yes", "no")


def test_models_and_version(server):
    cards = server.client.get("/v1/models").json()["data"]
    assert [(card["id"], card["max_model_len"]) for card in cards] == [("first", 1024), ("org/second", 1024)]
    assert server.client.get("/v1/models/org/second").json() == cards[1]
    assert error_of(server.client.get("/v1/models/third"), 404)["code"] == "model_not_found"
    assert server.client.get("/version").json() == {"version": maskwright.__version__}


def test_the_sdk_streams_choices_whose_texts_start_out_of_order(server):
    """A stop string that begins with "a" holds back the text of each choice that starts so."""
    a, b = (server.runtime.vocabulary.tokens.index(letter) for letter in (b"a", b"b"))
    server.model.script = lambda tokens: {a: 50.0, b: 50.0}
    request = {"model": "first", "messages": HI, "n": 6, "max_tokens": 3, "stop": "aaaa", "temperature": 1}
    with openai.OpenAI(base_url=server.api_url, api_key="unused") as client:
        for seed in range(4):
            with client.chat.completions.stream(**request, seed=seed) as stream:
                streamed = stream.until_done().current_completion_snapshot.choices
            whole = client.chat.completions.create(**request, seed=seed).choices
            assert [each.message.content for each in streamed] == [each.message.content for each in whole]
            assert {each.message.role for each in streamed} == {"assistant"}
