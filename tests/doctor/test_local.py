"""The doctor on an engine in its own process, and what it shows of the result."""

import io
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from doctor import faults
from doctor.faults import diagnose
from doctor.mocks import AS_JSON, HI, sane_model
from rich.console import Console
from server.chatting import record, tool
from server.harness import call, wait_until
from support.models import tiny_model

from maskwright.doctor import CannotDiagnose
from maskwright.doctor.reference import Reference
from maskwright.doctor.terminal import render
from maskwright.engine import EngineConfig

RUNAWAY = AS_JSON | {"guided_options": {"whitespace": "any"}}
CALL = call("f", city="Oslo")
ONE_BARE_CALL = {"tools": [tool("f")], "parallel_tool_calls": False}
MARKUP = '[bold]<script>alert("x")</script>\x1b[2J\u202e{{ 7 * 7 }}'


@pytest.mark.parametrize(
    ("request_", "verdict", "fix"),
    [
        (HI | {"n": 3, "stream": True, "logprobs": True}, "healthy", None),
        (HI | {"max_tokens": 1}, "budget", "Set max_tokens to 512."),
        (HI | {"stop": "Hel"}, "template", "Leave out stop."),
        (HI | {"ignore_eos": True, "max_tokens": 9}, "template", "Stop at the model's own stop tokens"),
        (HI | {"add_generation_prompt": False}, "template", "Render the prompt with the model's own template"),
        ({"prompt": "Hi", "max_tokens": 60, "temperature": 0}, "template", "Send the prompt as a user message"),
        (
            HI | {"logit_bias": {"50": 100}, "max_tokens": 50, "temperature": 1},
            "inconclusive",
            'Send {"logit_bias": {}',
        ),
        (HI | {"guided_json": False}, "prompt", "Leave the constraint out"),
        (HI | {"guided_json": False, "max_tokens": 1}, "prompt", "Leave the constraint out"),
        (RUNAWAY | {"max_tokens": 1}, "guide", 'Send {"guided_options": {"whitespace": "spaced"}}. Set max_tokens'),
        (RUNAWAY, "guide", 'Send {"guided_options": {"whitespace": "spaced"}}.'),
    ],
)
def test_faults_of_the_request(server, reference, request_, verdict, fix):
    diagnosis = diagnose(server.runtime, request_, reference)
    assert diagnosis.verdict == verdict
    assert diagnosis.fix is None if fix is None else diagnosis.fix.startswith(fix)
    wait_until(lambda: server.engine.open_sequences == 0)


@pytest.mark.parametrize(
    ("answer", "fields", "verdict", "fix"),
    [
        (CALL, {}, "healthy", None),
        (CALL, {"tool_choice": "auto"}, "healthy", None),
        (CALL, {"max_tokens": 9}, "budget", "Set max_tokens to"),
        (CALL, {"ignore_eos": True, "tool_choice": "auto", "max_tokens": 90}, "template", "Stop at the model's own"),
        ("Hello", ONE_BARE_CALL | {"guided_options": {"whitespace": "any"}}, "guide", 'Send {"guided_options"'),
        (call("f", city="la" * 400), {}, "prompt", "Bound the calls"),
    ],
    ids=range(6),
)
def test_requests_with_tools(server, tokenizer, vocabulary, answer, fields, verdict, fix):
    server.model.script = sane_model(vocabulary, answer).script
    body = HI | {"tools": [tool("f", record(city={"type": "string"}))], "tool_choice": "required"} | fields
    diagnosis = diagnose(server.runtime, body, Reference(sane_model(vocabulary, answer), tokenizer))
    assert (diagnosis.verdict, diagnosis.backends[:1]) == (verdict, ("native",) * (verdict == "guide"))
    assert diagnosis.fix is None if fix is None else diagnosis.fix.startswith(fix)


def test_a_long_reply_is_heard_out(server, tokenizer, vocabulary):
    essay = " ".join(map(str, range(70)))
    server.model.script = sane_model(vocabulary, essay).script
    diagnosis = diagnose(server.runtime, HI, Reference(sane_model(vocabulary, essay), tokenizer))
    assert (diagnosis.verdict, diagnosis.evidence[0].text) == ("healthy", essay)


def test_a_third_partys_backend_is_blamed_with_the_token_that_it_refuses(server, reference, monkeypatch, tmp_path):
    faults.install_backend(monkeypatch, tmp_path, "no-braces", faults.BansBrace)
    diagnosis = diagnose(server.runtime, AS_JSON | {"guided_decoding_backend": "no-braces"}, reference)
    assert (diagnosis.verdict, diagnosis.backends[0]) == ("guide", "no-braces")
    assert diagnosis.fix.startswith('Send {"guided_decoding_backend": "native"}.')
    assert "no-braces refuses token 0 of the valid reply, '{'." in [each.finding for each in diagnosis.evidence]


def test_a_swap_changes_only_the_backend(server, reference, monkeypatch):
    prepare, swaps = server.runtime.prepare, []
    monkeypatch.setattr(server.runtime, "prepare", lambda task: swaps.append(task) or prepare(task))
    diagnose(server.runtime, RUNAWAY, reference)
    swaps = [task for task in swaps if task.backend and task.options.whitespace == "any"]
    assert {"native", "outlines", "lm-format-enforcer"} <= {task.backend for task in swaps}
    [options] = {task.options for task in swaps}
    assert (options.force_tokens, options.on_length) == (False, "truncate")


def test_the_reference_is_loaded_in_float32_if_the_free_memory_has_room(tokenizer, tmp_path, monkeypatch):
    model = tiny_model(vocab_size=len(tokenizer)).bfloat16()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    def load(free_bytes_a_weight):
        free = SimpleNamespace(available=free_bytes_a_weight * model.num_parameters())
        monkeypatch.setattr("psutil.virtual_memory", lambda: free)
        return Reference.load(EngineConfig(model=str(tmp_path), dtype="bfloat16"))

    assert load(6).is_exact and load(6).probe_loss > 3
    assert not load(5).is_exact
    with pytest.raises(CannotDiagnose, match="do not fit the free memory"):
        load(2)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_page_shows_where_the_trouble_began_and_what_the_mask_refused(server, reference):
    html = diagnose(server.runtime, RUNAWAY, reference).to_html()
    page = Page(html)
    assert "trouble begins at token 0" in page.text and "polyline" in page.tags
    assert '<span class="refused">Hello</span>' in html
    assert not page.tags & {"script", "link", "img"} and not page.attributes & {"src", "href"}


def test_a_models_text_stays_text(server, tokenizer, vocabulary):
    server.model.script = sane_model(vocabulary, MARKUP).script
    diagnosis = diagnose(server.runtime, HI | {"max_tokens": 3}, Reference(sane_model(vocabulary, MARKUP), tokenizer))
    console = Console(file=io.StringIO(), width=400)
    console.print(render(diagnosis))
    page = Page(diagnosis.to_html())
    assert "script" not in page.tags
    for shown in (console.file.getvalue(), page.text):
        assert "[bold]<script>" in shown and "{{ 7 * 7 }}" in shown and not {"\x1b", "\u202e"} & set(shown)


def test_a_choices_options_are_not_scored(server):
    def passes(**options):
        before = server.model.passes
        diagnose(server.runtime, HI | {"guided_choice": [f"option {n}" for n in range(50)], "guided_options": options})
        return server.model.passes - before

    assert passes(probabilities=True) == passes()
