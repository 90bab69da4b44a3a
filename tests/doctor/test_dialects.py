"""Verdicts and fixes on servers that behave as the real ones do."""

import json

import pytest
from doctor import dialects
from doctor.dialects import bare, fastchat, ignores, lmdeploy, ollama, transformers_serve, vllm
from doctor.faults import VICUNA
from doctor.foreign import completion, diagnose, foreign, refusal, writes
from doctor.mocks import AS_JSON, HI, LONG, WEATHER, sane_model, with_schema
from server.chatting import record, tool
from support.models import prefers

import maskwright as mw
from maskwright.cli import main
from maskwright.doctor.reference import Reference
from maskwright.templates import PromptRenderer

on_each = pytest.mark.parametrize("dialect", dialects.ALL)


@on_each
def test_a_healthy_server_is_not_blamed(server, reference, dialect):
    for body in (HI, LONG):
        assert "agrees with plain transformers" in diagnose(dialect(server.client), body, reference).summary
        assert diagnose(dialect(server.client), body).verdict == "healthy"


@on_each
@pytest.mark.parametrize("favourite", [2, "z"], ids=["ends at once", "noise"])
def test_a_broken_engine(server, reference, vocabulary, dialect, favourite):
    server.model.script = prefers(vocabulary, favourite)
    assert diagnose(dialect(server.client), HI | {"max_tokens": 20}, reference).verdict == "engine"


@on_each
def test_a_wrong_template(server, reference, tokenizer, monkeypatch, dialect):
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(tokenizer, VICUNA))
    diagnosis = diagnose(dialect(server.client), HI, reference)
    assert diagnosis.verdict == "template" and "'Hello world'" in diagnosis.fix
    assert ("the reference gave" in diagnosis.fix) == (dialect is bare)
    words = {vllm: "--chat-template", ollama: "Modelfile's TEMPLATE"}.get(dialect, "Render the prompt")
    assert words in diagnosis.fix
    assert any("'A chat between" in each.finding for each in diagnosis.evidence) == (dialect in (vllm, ollama))


def test_a_far_longer_prompt_is_the_templates_fault_though_the_reply_is_the_same(server, reference):
    with fastchat(server.client) as front:
        diagnosis = front.diagnose(HI, reference)
    assert diagnosis.verdict == "template" and "--conv-template" in diagnosis.fix
    assert f"the model's own has {server.reply()['usage']['prompt_tokens']}" in diagnosis.summary
    assert not any(isinstance(body.get("prompt"), list) for body in front.seen)


@pytest.mark.parametrize("dialect", [ollama, bare])
def test_a_default_system_message_that_is_left_out_is_no_fault(server, vocabulary, tokenizer, monkeypatch, dialect):
    default = "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
    reference = Reference(sane_model(vocabulary), tokenizer)
    monkeypatch.setattr(reference, "_renderer", PromptRenderer(tokenizer, default + tokenizer.chat_template))
    diagnosis = diagnose(dialect(server.client), HI, reference)
    assert diagnosis.verdict == "healthy" and "the model's own format" in diagnosis.evidence[-1].finding
    assert diagnose(dialect(server.client), HI | {"max_tokens": 1}, reference).verdict == "budget"


def test_a_raw_prompt_that_the_server_wraps_in_its_template(server, reference):
    body = {"prompt": '[{"id": 1, "city": "Paris"}, {"id": 2, "city": "Rome"}, {"id": 3', "temperature": 0}
    diagnosis = diagnose(ollama(server.client), body | {"max_tokens": 30}, reference)
    assert diagnosis.verdict == "template" and "/api/generate" in diagnosis.fix


@pytest.mark.parametrize("dialect", [transformers_serve, fastchat])
@pytest.mark.parametrize("fields", [{}, {"max_tokens": 1}, {"temperature": 0.7}], ids=json.dumps)
def test_an_ignored_constraint(server, reference, dialect, fields):
    for own in (reference, None):
        diagnosis = diagnose(dialect(server.client), AS_JSON | fields, own)
        assert diagnosis.verdict == "guide" and "ignored the constraint" in diagnosis.summary
        assert "whitespace" not in diagnosis.summary + diagnosis.fix


@pytest.mark.parametrize(
    ("fields", "cure"), [({"guided_json": {"const": 1}}, "response_format"), ({"guided_choice": ["a"]}, "structured_")]
)
def test_a_field_that_vllm_dropped_is_cured_by_one_that_it_reads(server, fields, cure):
    diagnosis = diagnose(vllm(server.client, whitespace="spaced"), HI | fields)
    assert diagnosis.verdict == "guide" and diagnosis.fix.startswith(f'Send the constraint as {{"{cure}')


def test_a_keyword_that_is_not_enforced(server, vocabulary):
    server.model.script = sane_model(vocabulary, "7").script

    def drops_minimum(body):
        body.get("response_format", {}).get("json_schema", {}).get("schema", {}).pop("minimum", None)

    diagnosis = diagnose(vllm(server.client, drops_minimum), with_schema({"type": "integer", "minimum": 10}))
    assert diagnosis.verdict == "guide" and "ignored" in diagnosis.summary


def test_a_prompt_that_is_cut_in_silence(server, reference):
    for own in (reference, None):
        diagnosis = diagnose(ollama(server.client, context=300), LONG, own)
        assert diagnosis.verdict == "budget" and "silently cut" in diagnosis.summary
        assert "num_ctx 1024" in diagnosis.fix and "OLLAMA_CONTEXT_LENGTH=1024" in diagnosis.fix


def test_a_prompt_that_is_refused_for_its_length(server):
    def refuses(body):
        if len(str(body)) > 500:
            raise refusal("This model's maximum context length is 128 tokens")

    diagnosis = diagnose(vllm(server.client, refuses), LONG)
    assert diagnosis.verdict == "budget" and "128 tokens" in diagnosis.summary and "--max-model-len" in diagnosis.fix


def test_a_limit_of_the_servers_own(server, vocabulary):
    server.model.script = sane_model(vocabulary, "one two three four").script
    diagnosis = diagnose(foreign(server.client, lambda body: body.update(max_tokens=3)), HI | {"max_tokens": 50})
    assert diagnosis.verdict == "budget" and "after 3 tokens" in diagnosis.summary


def test_a_stop_string_of_the_servers_own_is_not_the_engines_fault(server, tokenizer, vocabulary):
    model = sane_model(vocabulary, "Hello world. And more")
    server.model.script, reference = model.script, Reference(model, tokenizer)
    diagnosis = diagnose(foreign(server.client, lambda body: body.update(stop=".")), HI, reference)
    assert diagnosis.verdict == "template" and "stop string" in diagnosis.summary


def test_logprobs_that_break_a_stream_are_dropped(server):
    body = {"prompt": "<|im_start|>assistant\n", "temperature": 0, "max_tokens": 500}
    assert diagnose(lmdeploy(server.client), body).verdict == "healthy"


def test_a_runaway_on_vllm_is_settled_by_a_restart_and_a_second_run(server, reference, tmp_path, capsys):
    flag = """--structured-outputs-config '{"backend": "xgrammar", "disable_any_whitespace": true}'"""
    with vllm(server.client) as front:
        first, scored = front.diagnose(AS_JSON), front.diagnose(AS_JSON, reference)
        again = mw.diagnose(AS_JSON, url=front.url, compare=first)
    assert not any(name.startswith("guided_") for body in front.seen for name in body)
    assert first.verdict == "inconclusive" and flag in first.summary and "--compare" in first.summary
    assert scored.verdict == "guide" and flag in scored.fix
    assert "what changed between them is not the cause" in again.summary

    for name, data in (("request.json", AS_JSON), ("first.json", first.to_dict())):
        (tmp_path / name).write_text(json.dumps(data))
    with vllm(server.client, whitespace="spaced") as front, pytest.raises(SystemExit, match="0"):
        files = [str(tmp_path / "request.json"), "--compare", str(tmp_path / "first.json")]
        main(["doctor", *files, "--url", front.url, "--json"])
    second = json.loads(capsys.readouterr().out)
    assert second["summary"].startswith("The change cured the first run's fault, which lay in the guide")
    with vllm(server.client) as front:
        assert mw.diagnose(AS_JSON, url=front.url, compare=second).verdict == "guide"


@pytest.mark.parametrize("first", [{}, HI, {"evidence": [1]}, {"evidence": [{"experiment": "as sent"}]}, []], ids=str)
def test_only_a_diagnosis_can_be_compared_with(first):
    with pytest.raises(ValueError, match="not a diagnosis"):
        mw.diagnose(HI, url="http://127.0.0.1:1", compare=first)


@pytest.mark.parametrize("status", [400, 500])
def test_a_refusal_is_repeated_with_its_place(server, status):
    def refuses(body):
        if "response_format" in body:
            raise refusal("invalid JSON schema in format", status)

    diagnosis = diagnose(ollama(server.client, refuses), with_schema({"properties": {"a": {"type": "int"}}}))
    assert diagnosis.verdict == "prompt" and "/properties/a/type" in diagnosis.fix
    assert "invalid JSON schema in format" in diagnosis.summary and "/properties/a/type" in diagnosis.summary
    diagnosis = diagnose(vllm(server.client, refuses), with_schema({"type": "object"}))
    assert diagnosis.verdict == "guide" and '"backend": "guidance"' in diagnosis.fix


def calls(name, arguments, unless_strict=False):
    def quirk(body):
        if "tools" in body and not (unless_strict and body["tools"][0]["function"].get("strict")):
            message = {"tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}
            raise completion(None, "tool_calls", message=message)
        if "tools" in body:
            calls(name, {"city": "Oslo"})(body)

    return quirk


def refuses_tools(body):
    if "tools" in body:
        raise refusal('"auto" tool choice requires a parser')


@pytest.mark.parametrize(
    ("quirk", "fields", "verdict", "told"),
    [
        (calls("weather", {"city": "Oslo"}), {}, "healthy", "agrees"),
        (writes("It is cold."), {}, "healthy", "agrees"),
        (ignores("tool"), {}, "template", "never sees the tools"),
        (refuses_tools, {}, "template", "--tool-call-parser"),
        (writes('<call>{"name": "weather", "arguments": {}}'), {}, "template", "as plain text"),
        (calls("weather", {"city": 7}, unless_strict=True), {}, "guide", 'Send "strict": true'),
        (calls("climate", {"city": "Oslo"}), {}, "guide", "fits none of its tools"),
        (writes("It is cold."), {"tool_choice": "required"}, "guide", "ignored tool_choice"),
        (refuses_tools, {"tools": [tool("f", record(a={"type": "what"}))]}, "prompt", "/properties/a/type"),
    ],
    ids=range(9),
)
def test_tools(server, reference, quirk, fields, verdict, told):
    diagnosis = diagnose(vllm(server.client, quirk), WEATHER | fields, reference)
    assert diagnosis.verdict == verdict and told in f"{diagnosis.summary} {diagnosis.fix}"


def test_the_template_is_checked_beside_tools(server, reference, tokenizer, monkeypatch):
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(tokenizer, VICUNA))
    assert diagnose(vllm(server.client), WEATHER | {"max_tokens": 40}, reference).verdict == "template"
