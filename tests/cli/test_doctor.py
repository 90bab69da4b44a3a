import json

import pytest
from doctor.faults import VICUNA
from doctor.mocks import AS_JSON, HI, sane_model
from server.harness import serving
from support.loading import load_instead
from support.models import tiny_model

import maskwright as mw
from maskwright.cli import main
from maskwright.doctor.reference import Reference


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Diagnoses a request in an empty folder, and gives the status, the output and the error output."""
    monkeypatch.chdir(tmp_path)

    def run(request, *arguments, encoding="utf-8"):
        text = request if isinstance(request, str) else json.dumps(request, indent=1)
        (tmp_path / "request.json").write_text(text, encoding, newline="\r\n")
        with pytest.raises(SystemExit) as caught:
            main(["doctor", "request.json", *arguments])
        return caught.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def mock(monkeypatch, tokenizer, vocabulary):
    """A mock is loaded whichever model is named."""
    load_instead(monkeypatch, sane_model(vocabulary), tokenizer)
    monkeypatch.setattr(Reference, "load", lambda config: Reference(sane_model(vocabulary), tokenizer))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_healthy_reply(run, mock, encoding):
    status, output, progress = run(HI, "--model", "m", "--json", encoding=encoding)
    assert status == 0 and "trying: as sent" in progress
    diagnosis = json.loads(output)
    assert (diagnosis["verdict"], diagnosis["fix"], diagnosis["backends"]) == ("healthy", None, [])


def test_the_verdict_the_table_and_the_page(run, mock, tmp_path):
    status, output, _ = run(AS_JSON, "--model", "m", "--guided-options", '{"whitespace": "any"}', "--html", "page.html")
    rows = [line.split() for line in output.splitlines()]
    assert status == 1 and rows[0] == ["Verdict", "guide"] and ["as", "sent", "blank"] in rows
    assert any(row[:2] == ["experiment", "native"] for row in rows)
    assert '<h1 class="guide">' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_engine_flags_set_up_the_server_and_not_the_reference(run, mock):
    assert json.loads(run(HI, "--model", "m", "--chat-template", VICUNA, "--json")[1])["verdict"] == "template"
    assert mw.diagnose(HI, "m", chat_template=VICUNA).verdict == "template"


def test_another_server_with_and_without_a_reference(run, mock, tokenizer, vocabulary):
    with serving(sane_model(vocabulary), tokenizer, chat_template=VICUNA) as server:
        url = ["--url", f"{server.client.base_url}/v1", "--json"]
        assert json.loads(run(HI, *url)[1])["verdict"] == "inconclusive"
        assert json.loads(run(HI, *url, "--model", "m")[1])["verdict"] == "template"


def test_a_checkpoint_with_nan_weights(run, tokenizer, tmp_path):
    model = tiny_model(vocab_size=len(tokenizer))
    model.model.norm.weight.data.fill_(float("nan"))
    model.save_pretrained(tmp_path / "broken")
    tokenizer.save_pretrained(tmp_path / "broken")
    status, output, _ = run(HI, "--model", "./broken", "--json")
    assert (status, json.loads(output)["verdict"]) == (1, "model")


@pytest.mark.parametrize(
    ("request_", "arguments", "message"),
    [
        (HI, [], "give --model, --url or both"),
        ('{"messages": [}', ["--model", "m"], "request.json:1:15: this is not JSON"),
        ({"type": "object"}, ["--model", "m"], "needs either messages or prompt"),
        (HI | {"temperature": "0"}, ["--model", "m"], "temperature"),
        (HI | {"temperature": -1}, ["--model", "m"], "temperature must be"),
        ({"messages": ["Hi"]}, ["--model", "m"], "messages[0]"),
        ('{"prompt": "Hi",\n\n"top_p": 9}', ["--model", "m"], "request.json:3: top_p must be"),
        ('{"prompt": "Hi",\n"top_p": "1"}', ["--model", "m"], "request.json:2: top_p: "),
        (HI, ["--model", "./nothing"], "not a folder with a config.json"),
        (HI, ["--model", "m", "--html", "no/such/folder.html"], "cannot write"),
        (HI, ["--model", "m", "--tolerance", "0"], "the tolerance must be above 0"),
        (HI, ["--url", "my-server"], "must be like http://"),
        (HI, ["--url", "my-server", "--dtype", "half"], "--dtype sets up Maskwright's own engine"),
    ],
)
def test_bad_usage(run, mock, request_, arguments, message):
    status, output, complaint = run(request_, *arguments)
    assert (status, output) == (2, "") and message in complaint


def test_a_lost_compile_gives_no_verdict(run, mock, lost_compiles):
    lost_compiles += [mw.Regex("a").key] * 20
    status, output, errors = run(HI | {"guided_regex": "a"}, "--model", "m")
    assert (status, output) == (2, "") and "try again" in errors
