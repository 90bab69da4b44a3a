import asyncio
import fcntl
import json
import random
import subprocess
import sys

import pytest
from fastapi import FastAPI, Response
from server.harness import wait_until
from support.models import answers, tiny_model

from maskwright import Choice
from maskwright.cli.errors import CommandError
from maskwright.cli.jobs import local
from maskwright.cli.jobs.ordering import run_in_order

COMMAND = ("run-batch", "-i", "in.jsonl", "-o", "out.jsonl", "--model", "m")
HI = [{"role": "user", "content": "Hi"}]


def request(name, url="/v1/completions", **body):
    """Unless `body` is given, its reply can only be `name`."""
    body = body or {"prompt": "Hi", "guided_choice": [name]}
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def texts(path):
    return [(each["custom_id"], each["response"]["body"]["choices"][0]["text"]) for each in read(path)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(run, model, tmp_path):
    def batch(lines, *arguments, **saving):
        (tmp_path / "in.jsonl").write_text("\n".join(lines), **{"encoding": "utf-8"} | saving)
        status, _, errors = run(*COMMAND, *arguments)
        return status, errors

    return batch


def test_each_route_answers_in_the_order_of_the_input(batch, out):
    lines = [
        request("slow", prompt="Hi", guided_regex="a{60}", guided_options={"force_tokens": False}),
        request("chat", "/v1/chat/completions", model="B", messages=HI, temperature=0),
        request("responses", "/v1/responses", input="Hi", temperature=0),
    ]
    status, errors = batch(lines, "--served-model-name", "A", "B")
    assert status == 0 and "3/3" in errors and "3 whole, 0 cut, 0 overruled, 0 failed" in errors
    results = read(out)
    assert [(each["custom_id"], each["response"]["status_code"], each["error"]) for each in results] == [
        (name, 200, None) for name in ("slow", "chat", "responses")
    ]
    slow, chat, responses = (each["response"]["body"] for each in results)
    assert slow["choices"][0]["text"] == "a" * 60
    assert (chat["model"], chat["choices"][0]["message"]["content"]) == ("A", "Hello world")
    assert responses["output"][0]["content"][0]["text"] == "Hello world"


def test_the_summary_counts_cut_and_overruled_replies_apart_also_after_a_resume(batch, model, vocabulary):
    model.script = answers(vocabulary, '{"n": 250}')
    chat = {"messages": HI, "temperature": 0}
    bounded = {"properties": {"n": {"type": "integer", "maximum": 99}}, "required": ["n"], "type": "object"}
    hidden = {"guided_regex": "[^x]{1,99}x", "max_tokens": 4, "guided_options": {"on_length": "close_as_stop"}}
    lines = [
        request("whole"),
        request("cut", "/v1/chat/completions", **chat, max_tokens=1),
        request("closed early", "/v1/chat/completions", **chat, **hidden),
        request("incomplete", "/v1/responses", input="Hi", temperature=0, max_output_tokens=1),
        request("overruled", "/v1/chat/completions", **chat, guided_json=bounded),
        "{",
    ]
    for _ in range(2):
        assert "warning: 1 whole, 3 cut, 1 overruled, 1 failed" in batch(lines)[1]


def test_a_bad_line_fails_alone(batch, out):
    bad = [
        ('{"custom_id": "torn", "bo', None, 400, "not JSON"),
        ("[" * 5000, None, 400, "not JSON"),
        ("[]", None, 400, "one JSON object"),
        (request("café").replace("é", "\udce9"), "caf\ufffd", 400, "not UTF-8"),
        (request("x").replace('"custom_id"', '"id"'), None, 400, "custom_id must be"),
        (request("first"), "first", 400, "already used on line 1"),
        (request("get").replace("POST", "GET"), "get", 400, "method"),
        (request("url", "/v1/moderations"), "url", 400, "url must be"),
        ('{"custom_id": "\\ud800", "url": "/v1/completions"}', "\ud800", 400, "body must be"),
        (request("stream", prompt="Hi", stream=True), "stream", 400, "stream is not supported"),
        (request("nan", prompt="Hi", temperature=float("nan")), "nan", 400, "finite"),
        (request("regex", prompt="Hi", guided_regex="("), "regex", 400, "guided_regex"),
        (request("model", prompt="Hi", model="other"), "model", 404, "not served here"),
    ]
    lines = [request("first"), "", *(line for line, *_ in bad), request("last")]
    status, errors = batch(lines, errors="surrogateescape")
    first, *failed, last = read(out)
    assert status == 0 and f"2 whole, 0 cut, 0 overruled, {len(bad)} failed" in errors
    assert first["error"] is last["error"] is None
    for number, (result, (_, name, code, message)) in enumerate(zip(failed, bad, strict=True), 3):
        assert (result["custom_id"], result["response"]["status_code"], result["response"]["body"]) == (
            name,
            code,
            None,
        )
        assert result["error"]["message"].startswith(f"in.jsonl:{number}: ") and message in result["error"]["message"]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_file_saved_as_one_json_array_is_told_to_use_json_lines(batch, out, indent):
    batch([json.dumps([json.loads(request("a"))], indent=indent)])
    assert {"(JSON Lines), not part of an array" in each["error"]["message"] for each in read(out)} == {True}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(batch, out, encoding):
    batch(["", request("é\u2028🦙"), "  ", "\ufeff" + request("b"), ""], encoding=encoding, newline="\r\n")
    assert texts(out) == [("é\u2028🦙", "é\u2028🦙"), ("b", "b")]


def test_a_run_resumes_wherever_its_output_was_cut(batch, out, model):
    lines = [request(name) for name in "abc"]
    batch(lines)
    whole = out.read_bytes()
    end = whole.index(b"\n")
    for size in (0, 3, end, end + 1, end + 2, end + 30, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 3)):
        out.write_bytes(whole[:size])
        assert batch(lines)[0] == 0
        assert texts(out) == [(name, name) for name in "abc"]
        assert out.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size) + 1])
    model.loads.clear()
    done = out.read_bytes()
    assert (batch(lines)[0], out.read_bytes(), model.loads) == (0, done, [])


def test_the_input_may_grow_or_be_saved_again_and_the_engine_may_be_resized(batch, out):
    batch([request("a")])
    assert batch(["", request("a"), request("b")], "--max-num-seqs", "1", encoding="utf-16")[0] == 0
    assert texts(out) == [("a", "a"), ("b", "b")]


@pytest.mark.parametrize(
    ("lines", "arguments", "message"),
    [
        ([request("a"), request("b", prompt="Other"), request("c")], [], "another request than in.jsonl:2"),
        ([request("b"), request("a"), request("c")], [], "another request than in.jsonl:1"),
        ([request("a")], [], "more results than the input has requests"),
        ([request("a"), request("b"), request("c")], ["--model", "other"], "another model or other settings"),
        ([request("a"), request("b"), request("c")], ["--guided-options", '{"hint": true}'], "other settings"),
    ],
)
def test_another_jobs_output_is_left_alone(batch, out, lines, arguments, message):
    batch([request("a"), request("b"), request("c")])
    out.write_bytes(before := out.read_bytes()[:-9])
    status, errors = batch(lines, *arguments)
    assert (status, out.read_bytes()) == (2, before) and message in errors


@pytest.mark.parametrize(
    "content", [b"my notes", b"\nmy notes\n", b'{"id": "batch_req_1", "custom_id": "a"}', b"\xff\0"]
)
def test_someone_elses_file_is_left_alone(batch, out, content):
    out.write_bytes(content)
    status, errors = batch([request("a")])
    assert (status, out.read_bytes()) == (2, content) and "cannot add to out.jsonl" in errors


def test_an_output_that_cannot_be_used(batch, out, tmp_path, model):
    (tmp_path / "link").symlink_to("in.jsonl")
    for name, message in {"in.jsonl": "the input", "link": "the input", ".": "plain file", "no/out": "No such"}.items():
        status, errors = batch([request("a")], "-o", name)
        assert status != 0 and message in errors and (tmp_path / "in.jsonl").read_text() == request("a")
    assert batch(["", " "]) == (2, "error: in.jsonl holds no requests\n") and not out.exists()
    with out.open("wb") as other_run:
        fcntl.flock(other_run, fcntl.LOCK_EX)
        assert batch([request("a")]) == (1, "error: another run is writing out.jsonl\n")
    assert model.loads == []


def test_the_lines_in_memory_are_bounded_and_a_dead_engine_fails_none_of_them():
    app, taken, emitted, ahead = FastAPI(), [], [], []
    app.post("/v1/completions")(lambda: Response("{}", 200 if len(emitted) < 100 else 503))
    lines = (taken.append(n) or n for n in range(10**9))

    def emit(line, answer):
        emitted.append((line, answer.status_code))
        ahead.append(len(taken) - len(emitted))

    with pytest.raises(CommandError, match="the engine stopped"):
        asyncio.run(run_in_order(lines, lambda _: local.LocalServer(app, 2).send("/v1/completions", b""), 2, emit))
    assert emitted == [(number, 200) for number in range(len(emitted))] and 2 <= max(ahead) <= 16


def test_a_real_kill(run, out, tmp_path, tokenizer):
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(tmp_path / "m")
    tokenizer.save_pretrained(tmp_path / "m")
    names = [f"request {number}" for number in range(300)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(request, names)))
    with subprocess.Popen([sys.executable, "-m", "maskwright", *COMMAND, "--max-num-seqs", "1"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or (out.exists() and out.stat().st_size > 2000))
        finally:
            process.kill()
    before = out.read_bytes()
    assert 0 < before.count(b"\n") < len(names)
    assert run(*COMMAND)[0] == 0
    assert texts(out) == [(name, name) for name in names]
    assert out.read_bytes().startswith(before[: before.rindex(b"\n")])


def test_a_seeded_line_has_its_own_reply_whichever_run_answers_it(batch, out, model):
    model.script = lambda tokens: {}
    noise = {"guided_regex": "[a-z]{24}", "temperature": 1}
    lines = [request(str(number), prompt="Hi", **noise) for number in range(6)]
    batch(lines[:3], "--seed", "1")
    batch(lines, "--seed", "1")
    in_two_runs = texts(out)
    assert len({text for _, text in in_two_runs}) == 6
    out.unlink()
    batch(lines[::-1], "--seed", "1")
    assert texts(out) == in_two_runs[::-1]
    out.unlink()
    own_seeds = [request(name, prompt="Hi", seed=5, **noise) for name in "ab"]
    batch([lines[0], *own_seeds, request("twice", prompt=["Hi", "Hi"], **noise)], "--seed", "2")
    first, a, b, _ = (text for _, text in texts(out))
    assert first != in_two_runs[0][1] and a == b
    assert len({choice["text"] for choice in read(out)[-1]["response"]["body"]["choices"]}) == 2


def test_a_lost_compile_is_retried_and_then_fails_its_line_alone(batch, out, lost_compiles, monkeypatch):
    monkeypatch.setattr(local, "_RETRY_DELAYS_S", (0, 0))
    lost_compiles += [Choice(["twice"]).key] * 2 + [Choice(["always"]).key] * 9
    assert batch([request("twice"), request("always"), request("never")])[0] == 0
    assert [each["response"]["status_code"] for each in read(out)] == [200, 503, 200]
    assert read(out)[1]["error"]["code"] == "compiler_unavailable"
