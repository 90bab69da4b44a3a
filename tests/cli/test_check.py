import errno
import io
import json
import os
import subprocess
import sys

import pytest

from maskwright.cli import main
from maskwright.guided.backends.worker import Workers

LIGHT = ("--backend", "native", "--backend", "outlines")


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def check(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(["check", *arguments])
        return caught.value.code, *capsys.readouterr()

    return check


@pytest.fixture
def rows(check, tmp_path):
    def rows(text, *arguments, encoding="utf-8"):
        (tmp_path / "constraint").write_text(text, encoding=encoding)
        _, out, _ = check("constraint", "--json", *arguments)
        return {row["backend"]: row for row in json.loads(out)["backends"]}

    return rows


def test_a_refusal_has_its_place(rows):
    found = rows('\r\n{"type": "integer", "minimum": 5}', *LIGHT, encoding="utf-16")
    assert [row["outcome"] for row in found.values()] == ["enforces", "refuses"]
    assert found["native"]["texts_checked"] > 50 and found["native"]["compile_ms"] >= 0
    assert found["outlines"]["findings"][0]["path"] == "/minimum"


def test_ignoring_is_shown_by_a_text(rows):
    row = rows('{"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}', *LIGHT)["outlines"]
    assert (row["outcome"], [finding["text"] for finding in row["findings"]]) == ("ignores", ["2"])


def test_narrowing_is_shown_by_a_text(rows):
    row = rows('{"type": "string", "pattern": "^a"}', *LIGHT)["outlines"]  # it takes the pattern for the whole
    assert row["outcome"] == "narrows" and row["findings"][0]["text"].startswith('"a')


def test_a_grammar_is_told_from_a_schema(rows):
    found = rows('root ::= "{" [a-c]{1,3} "}" | "é"', *LIGHT, "--backend", "llguidance")
    assert {name: row["outcome"] for name, row in found.items()} == {
        "native": "enforces",
        "outlines": "refuses",
        "guidance": "enforces",
    }


def test_a_killed_worker_is_no_refusal(check, tmp_path, monkeypatch):
    ask = Workers._ask
    monkeypatch.setattr(Workers, "_ask", lambda self, worker, source: worker.kill() or ask(self, worker, source))
    (tmp_path / "s.json").write_text("{}")
    status, out, err = check("s.json", "--backend", "outlines", "--json")
    [row] = json.loads(out)["backends"]
    assert (status, row["outcome"], err) == (1, "unavailable", "") and "SIGKILL" in row["findings"][0]["message"]


def test_a_worker_that_cannot_start_leaves_the_other_backends(rows, monkeypatch):
    def popen(*_, **__):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(subprocess, "Popen", popen)
    found = rows('{"const": 1}', *LIGHT)
    assert [row["outcome"] for row in found.values()] == ["enforces", "unavailable"]
    assert "try again" in found["outlines"]["findings"][0]["message"]


def test_the_table_keeps_the_users_text_as_text(check, tmp_path):
    (tmp_path / "s.json").write_text('{"properties": {"[bold]\\u001b": {"type": "integer", "minimum": 5}}}')
    status, out, _ = check("s.json", "--backend", "outlines")
    assert status == 1 and "refuses" in out and r"/properties/[bold]\x1b/minimum" in out


def test_the_table_prints_in_an_ascii_locale(check, tmp_path, monkeypatch):
    (tmp_path / "s.json").write_text('{"properties": {"é": {"type": "integer", "minimum": 5}}}', encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
        check("s.json", "--backend", "outlines")
    assert rb"/properties/\xe9/minimum" in stdout.buffer.getvalue()


def test_a_real_tokenizer(check, tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    status, out, _ = check("--choice", "yes", "--choice", "鱼", "--tokenizer", "tokenizer", *LIGHT)
    assert status == 0 and out.count("enforces") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give one constraint"),
        (("bad.json", "--regex", "a"), "give one constraint"),
        (("absent.json",), "cannot read absent.json"),
        (("bad.json",), "bad.json:1:2: this is not JSON"),
        (("--regex", "a", "--backend", "other"), "no guide backend 'other'"),
        (("--regex", "a", "--compile-timeout", "0"), "seconds above 0"),
        (("--regex", "a", "--tokenizer", "."), "cannot load the tokenizer"),
    ],
)
def test_bad_usage(check, tmp_path, arguments, message):
    (tmp_path / "bad.json").write_text("{,}")
    status, out, err = check(*arguments)
    assert (status, out) == (2, "") and message in err


def test_it_needs_no_torch():
    script = f"""
import contextlib, sys
from maskwright.cli import main
with contextlib.suppress(SystemExit):
    main(["check", "--regex", "a+", *{LIGHT}])
print("torch" in sys.modules)
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert out.count("enforces") == 2 and out.endswith("False\n")


def test_a_keyword_that_does_nothing_gets_a_warning(check, tmp_path):
    (tmp_path / "a.yaml").write_text("type: string\nmax_length: 3\n")
    code, _, err = check("a.yaml", "--backend", "native")
    assert code == 0 and 'warning: a.yaml: "max_length" is not a keyword' in err
