"""Other servers, with their gaps, dialects and faults."""

import json
import socket
import threading

import pytest
from doctor import foreign as quirks
from doctor.faults import VICUNA
from doctor.foreign import Answer, completion, foreign
from doctor.mocks import AS_JSON, HI
from support.models import prefers

import maskwright as mw
from maskwright.templates import PromptRenderer

GAPS = {
    "none": [],
    "no logprobs": [quirks.no_logprobs],
    "no token prompts": [quirks.no_token_prompts],
    "no unknown fields": [quirks.strict],
    "all three": [quirks.strict, quirks.no_token_prompts],
}
with_each_gap = pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)


def always(answer):
    def quirk(body):
        raise answer

    return quirk


def outcomes(diagnosis, experiment):
    return {each.backend: each.outcome for each in diagnosis.evidence if each.experiment == experiment}


@with_each_gap
@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"max_tokens": 20}, {"temperature": 0.7}], ids=json.dumps)
def test_a_healthy_server(server, reference, gaps, fields):
    with foreign(server.client, *gaps) as front:
        diagnosis = front.diagnose(HI | fields, reference)
    assert (diagnosis.verdict, diagnosis.fix) == ("healthy", None)
    assert "agrees with plain transformers" in diagnosis.summary


@with_each_gap
def test_a_wrong_template_that_loops_for_ever(server, reference, tokenizer, monkeypatch, gaps):
    monkeypatch.setattr(server.runtime.inputs, "renderer", PromptRenderer(tokenizer, VICUNA))
    with foreign(server.client, *gaps) as front:
        diagnosis = front.diagnose(HI | {"stream": True}, reference)
        assert diagnosis.verdict == "template" and diagnosis.summary.startswith("The reply loops.")
        assert "'Hello world'" in diagnosis.fix
        assert front.diagnose(HI).verdict == "inconclusive"


@with_each_gap
@pytest.mark.parametrize("favourite", [2, 0, "z"], ids=["ends at once", "hidden tokens", "noise"])
def test_a_broken_engine(server, reference, vocabulary, gaps, favourite):
    server.model.script = prefers(vocabulary, favourite)
    with foreign(server.client, *gaps) as front:
        assert front.diagnose(HI | {"max_tokens": 20}, reference).verdict == "engine"
        assert front.diagnose(HI | {"max_tokens": 20}).verdict == "inconclusive"


def test_token_ids_that_are_misread_are_not_held_against_the_engine(server, reference):
    with foreign(server.client, quirks.misreads_token_prompts) as front:
        assert front.diagnose(HI, reference).verdict == "healthy"
    assert any("<|im_start|>user" in body.get("prompt", "") for body in front.seen)


@pytest.mark.parametrize("quirk", [quirks.empty_past_context, quirks.refuses_past_context])
def test_a_budget_as_large_as_the_context_needs_no_reference(server, quirk):
    with foreign(server.client, quirk(1024)) as front:
        diagnosis = front.diagnose(HI | {"max_tokens": 1024})
    assert diagnosis.verdict == "budget" and diagnosis.fix.startswith("Set max_tokens to 256.")
    assert "With no reference" in diagnosis.summary


def test_a_backend_swap(server):
    with foreign(server.client, quirks.guides(outlines="any", lm_format_enforcer="spaced")) as front:
        diagnosis = front.diagnose(AS_JSON)
    assert (diagnosis.verdict, diagnosis.backends) == ("guide", ("outlines",))
    assert diagnosis.fix.startswith('Send {"guided_decoding_backend": "lm-format-enforcer"}.')
    refused = dict.fromkeys(("xgrammar", "guidance"), "refused")
    assert outcomes(diagnosis, "backend swapped") == {"outlines": "blank", "lm-format-enforcer": "ok", **refused}


def test_a_server_that_ignores_the_backend_field(server, reference):
    with foreign(server.client, quirks.guides()) as front:
        diagnosis = front.diagnose(AS_JSON)
        assert diagnosis.verdict == "inconclusive"
        assert set(outcomes(diagnosis, "backend swapped").values()) == {"no proof"}
        assert front.diagnose(AS_JSON, reference).verdict == "guide"
    with foreign(server.client, quirks.guides(reads_pattern=True)) as front:
        assert front.diagnose(AS_JSON).fix.startswith('Send {"guided_whitespace_pattern": " ?"}.')


def test_the_fix_for_a_maskwright_server_works_when_it_is_sent(server):
    request = AS_JSON | {"guided_options": {"whitespace": "any"}}
    diagnosis = mw.diagnose(request, url=str(server.client.base_url))
    assert diagnosis.verdict == "guide" and "native" in diagnosis.backends
    fields, _ = json.JSONDecoder().raw_decode(diagnosis.fix.removeprefix("Send "))
    assert server.text(**request | fields) == "{}"


def test_the_request_goes_out_as_it_came(server):
    request = HI | {"max_tokens": 20, "top_a": 0.5, "user": "me", "model": "org/second"}
    with foreign(server.client) as front:
        front.diagnose(request)
    assert request | {"logprobs": True, "top_logprobs": 5} in front.seen


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (Answer(500, {"error": {"message": "CUDA out of memory"}}), "HTTP 500: CUDA out of memory"),
        (Answer(502, "<html>Bad\nGateway</html>", "text/html"), "HTTP 502: <html>Bad Gateway"),
        (Answer(200, "Welcome!", "text/html"), "not a completion: Welcome!"),
        (Answer(200, []), "not a completion"),
        (Answer(200, {"choices": []}), "finish_reason null"),
        (completion(7, "stop"), "not a completion"),
        (completion("a", "abort"), 'finish_reason "abort"'),
        (completion("a", "stop", logprobs={"content": [{"token": None}]}), "not a completion"),
        (Answer(200, 'data: {"error": {"message": "gone \\ud800"}}\n\n', "text/event-stream"), "gone ?"),
        (
            Answer(200, 'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', "text/event-stream"),
            "finish_reason null",
        ),
    ],
)
def test_a_server_that_only_fails(server, reference, answer, told):
    with foreign(server.client, always(answer)) as front:
        diagnosis = front.diagnose(HI, reference)
    assert diagnosis.verdict == "inconclusive" and told in diagnosis.evidence[0].finding
    assert told in diagnosis.summary and diagnosis.summary.endswith("in the server's log.")


def test_a_server_that_hangs(server):
    released = threading.Event()
    with foreign(server.client, lambda body: released.wait(60)) as front:
        diagnosis = mw.diagnose(HI, url=front.url, timeout=0.2)
        released.set()
    assert diagnosis.verdict == "inconclusive" and "no answer in 0.2 s" in diagnosis.evidence[0].finding


def test_an_api_key(server):
    with foreign(server.client) as front:
        front.api_key = "sesame"
        with pytest.raises(ValueError, match=r"HTTP 401.*--api-key"):
            mw.diagnose(HI, url=front.url)
        diagnosis = mw.diagnose(HI, url=f"{front.url}/chat/completions", api_key="sesame")
    assert diagnosis.verdict == "healthy" and "sesame" not in diagnosis.to_html()


def test_a_redirect_is_not_followed(server):
    with foreign(server.client) as elsewhere:
        redirect = always(Answer(307, "", Location=f"{elsewhere.url}/chat/completions"))
        with foreign(server.client, redirect) as front, pytest.raises(ValueError, match="HTTP 307"):
            mw.diagnose(HI, url=front.url)
    assert elsewhere.seen == []


def test_what_cannot_be_put_to_the_server_is_an_error_and_no_verdict(server):
    with pytest.raises(ValueError, match="the model 'other' is not served here"):
        mw.diagnose(HI | {"model": "other"}, url=str(server.client.base_url))
    with pytest.raises(ValueError, match="must be like http://"):
        mw.diagnose(HI, url="my-server:8000")
    with pytest.raises(ValueError, match="name a model"):
        mw.diagnose(HI)
    with socket.socket() as deaf, pytest.raises(ValueError, match="cannot reach"):
        deaf.bind(("127.0.0.1", 0))
        mw.diagnose(HI, url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
