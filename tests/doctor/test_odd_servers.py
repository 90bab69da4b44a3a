"""Habits of servers that must not mislead the doctor."""

import json
from collections import Counter

import pytest
from doctor.dialects import bare, ollama, vllm
from doctor.foreign import Answer, diagnose, foreign, refusal, writes
from doctor.mocks import AS_JSON, HI, LONG, WEATHER, sane_model, with_schema
from server.chatting import record
from support.models import prefers

from maskwright.doctor.experiments import Observation
from maskwright.doctor.probes import PROBE_ANSWER, PROBE_PROMPT
from maskwright.doctor.reference import Reference
from maskwright.doctor.remote.replies import Reading
from maskwright.templates import PromptRenderer

SHORT = {"max_tokens": 20}


def edits_replies(server, edit):
    """Answers unstreamed, after `edit` has changed the reply's choice and usage in place."""

    def quirk(body):
        body.pop("stream", None), body.pop("stream_options", None)
        reply = server.client.post("/v1/chat/completions" if "messages" in body else "/v1/completions", json=body)
        data = reply.json()
        if reply.is_success:
            del data["choices"][0]["diagnostics"]
            edit(data["choices"][0], data["usage"])
        raise Answer(reply.status_code, data)

    return quirk


def counts(server, change):
    return edits_replies(server, lambda _, usage: usage.update(prompt_tokens=change(usage["prompt_tokens"])))


def turns(*contents):
    return HI | {
        "messages": [{"role": ("user", "assistant")[i % 2], "content": each} for i, each in enumerate(contents)]
    }


@pytest.mark.parametrize(("gap", "verdict"), [(1, "engine"), (-2, "engine"), (None, "inconclusive")])
def test_a_broken_engine_behind_inexact_counts(server, reference, vocabulary, gap, verdict):
    server.model.script = prefers(vocabulary, "z")
    quirk = counts(server, lambda tokens: gap and tokens + gap)
    assert diagnose(bare(server.client, quirk), HI | SHORT, reference).verdict == verdict


def less_the_cached_prefix():
    seen = Counter()

    def change(tokens):
        seen[tokens] += 1
        return tokens if seen[tokens] == 1 else 1

    return change


@pytest.mark.parametrize("dialect", [bare, vllm])
@pytest.mark.parametrize("temperature", [0, 0.7])
def test_odd_counts_blame_no_healthy_server(server, reference, dialect, temperature):
    for change in (lambda tokens: 200, lambda tokens: tokens * 5 // 4, less_the_cached_prefix()):
        front = dialect(server.client, counts(server, change))
        assert diagnose(front, LONG | {"temperature": temperature}, reference).verdict == "healthy"


def test_a_call_shows_that_uncounted_tools_were_read(server):
    def calls_uncounted(body):
        call = body.pop("tools", None) and [{"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}]
        edits_replies(server, lambda choice, _: choice["message"].update(tool_calls=call))(body)

    assert diagnose(foreign(server.client, calls_uncounted), WEATHER).verdict == "healthy"


@pytest.mark.parametrize("text", [PROBE_ANSWER, PROBE_ANSWER.lstrip(), f"\n{PROBE_ANSWER}"])
def test_whitespace_at_the_start_is_no_disagreement(reference, tokenizer, text):
    prompt = tuple(tokenizer.encode(PROBE_PROMPT))
    assert reference.compare(prompt, Observation("length", text), is_greedy=True).regret == 0
    assert reference.compare(prompt, Observation("length", text.replace("3", "7")), is_greedy=True).regret > 5


@pytest.mark.model
def test_a_text_is_scored_past_a_place_that_could_be_tokenized_in_two_ways(real_model, real_tokenizer):
    # The model's own first token is a lone space, with which this text starts too.
    reply, prompt = Observation("length", ' "2," 2", "city" "'), tuple(real_tokenizer.encode(PROBE_PROMPT))
    assert Reference(real_model, real_tokenizer).compare(prompt, reply, is_greedy=True).regret > 5


def test_a_chat_whose_oldest_turns_are_dropped(server, reference):
    def keeps_the_last_turns(body):
        while len(str(body.get("messages", ""))) > 500:
            del body["messages"][0]

    body = turns("Hi", "Well now. " * 30, "Tell me more of it, please. " * 10)
    for own in (reference, None):
        diagnosis = diagnose(ollama(server.client, keeps_the_last_turns), body, own)
        assert diagnosis.verdict == "budget" and "silently cut" in diagnosis.summary


def test_a_system_message_that_is_cut_to_the_context(server, reference):
    body = HI | {"messages": [{"role": "system", "content": "Keep this in mind, please. " * 40}, *HI["messages"]]}
    assert "silently cut" in diagnose(ollama(server.client, context=300), body, reference).summary


def test_a_template_without_system_messages_is_no_cut(server):
    def drops_system(body):
        if "messages" in body:
            body["messages"] = [each for each in body["messages"] if each["role"] != "system"]

    system = {"role": "system", "content": "Be kind to everyone. " * 12}
    body = HI | {"messages": [system, {"role": "user", "content": "Hi" + "!" * 150}]}
    assert diagnose(ollama(server.client, drops_system), body).verdict == "healthy"


def test_a_server_that_says_stop_at_the_token_limit(server, reference):
    quirk = edits_replies(server, lambda choice, _: choice.update(finish_reason="stop"))
    assert diagnose(foreign(server.client, quirk), HI | {"max_tokens": 1}, reference).verdict == "budget"
    assert diagnose(foreign(server.client, quirk), HI | SHORT, reference).verdict == "healthy"


def test_reasoning_that_is_left_before_a_valid_reply(server, vocabulary):
    server.model.script = sane_model(vocabulary, "{}").script

    def thinks(choice, _):
        if "message" in choice:
            choice["message"]["content"] = f"<think>Easy.</think>\n\n{choice['message']['content']}"

    diagnosis = diagnose(foreign(server.client, edits_replies(server, thinks)), with_schema(record()) | SHORT)
    assert diagnosis.verdict == "template" and "--reasoning-parser" in diagnosis.fix


def test_endless_reasoning_is_abandoned(server):
    event = f"data: {json.dumps({'choices': [{'delta': {'reasoning': 'Hm'}}]})}\n\n"

    def muses(body):
        if body.get("stream"):
            raise Answer(200, event * 9000, "text/event-stream")

    diagnosis = diagnose(foreign(server.client, muses), HI)
    assert "goes on and on" in diagnosis.evidence[0].finding and "reasoning off" in diagnosis.summary


@pytest.mark.parametrize(
    ("message", "status", "step"),
    [
        ("slow down", 429, "what the server's answer names"),
        ("parallel_tool_calls is not supported", 400, "what the server's answer names"),
        ("upstream timed out", 504, "--timeout"),
    ],
)
def test_a_failure_that_is_not_about_the_constraint(server, message, status, step):
    def fails(body):
        if "response_format" in body and body.get("max_tokens", 99) > 10:
            raise refusal(message, status)

    diagnosis = diagnose(vllm(server.client, fails), AS_JSON)
    assert diagnosis.verdict == "inconclusive" and step in diagnosis.summary


def test_gos_word_for_a_cancelled_call_is_not_about_the_prompts_length(server):
    def fails(body):
        raise refusal("context deadline exceeded", 500)

    assert diagnose(foreign(server.client, fails), LONG).verdict == "inconclusive"


def test_a_context_that_half_of_max_tokens_does_not_fit(server):
    def refuses(body):
        if body.get("max_tokens", 0) > 40:
            raise refusal("the request exceeds the available context size")

    assert diagnose(foreign(server.client, refuses), HI | {"max_tokens": 400}).verdict == "budget"


def test_another_template_does_not_hide_too_few_tokens_beside_tools(server, reference, tokenizer, monkeypatch):
    template = tokenizer.chat_template.replace("<|im_end|>", "<|im_end|> Yes, yes.")
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(tokenizer, template))
    assert diagnose(vllm(server.client), WEATHER | {"max_tokens": 1}, reference).verdict == "budget"


def test_a_tools_name_in_the_text_is_no_call(server):
    assert diagnose(vllm(server.client, writes('I have {"name": "weather"}.')), WEATHER).verdict == "healthy"


def test_calls_that_are_streamed_with_one_index_stay_apart():
    reading = Reading()
    for id_, name, arguments in [("a", "f", "{"), (None, None, "}"), ("b", "f", "["), ("b", None, "]")]:
        call = {"index": 0, "id": id_, "function": {"name": name, "arguments": arguments}}
        reading.add(json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}))
    assert reading.reply("stop").calls == (("f", "{}"), ("f", "[]"))


def test_minus_one_is_no_limit(server, reference):
    def reads_it(body):
        if body.get("max_tokens") == -1:
            del body["max_tokens"]

    assert diagnose(vllm(server.client, reads_it), AS_JSON | {"max_tokens": -1}, reference).verdict == "guide"
