import math
import re
import threading
from collections import Counter
from pathlib import Path

import httpx
import pytest
from cli.extract.stub import completion, perfect_reader
from server.harness import serving
from support.models import answers

from maskwright.cli.extract import remote

LOCAL = ("--model", "m")


def table(files, *names):
    files({"t.csv": "\n".join(["text", *(f"Name: {name}" for name in names)])})
    return "t.csv", "--column", "text"


def test_rows_keep_their_order_when_replies_do_not(extract, files, stub):
    last_is_answered = threading.Event()

    def reply(text):
        assert "First" not in text or last_is_answered.wait(60)
        if "Last" in text:
            last_is_answered.set()
        return perfect_reader(text)

    stub.reply = reply
    names = ["First", *map(str, range(12)), "Last"]
    assert [row["name"] for row in extract(*table(files, *names), "--concurrency", "2")] == names


def test_a_request_has_only_openais_fields_and_shows_the_model_the_schema(extract, files, stub):
    extract(*table(files, "Ada"), "--api-key", "k", "--prompt", "Read on.", "--extra-body", '{"seed": 1}')
    [body] = stub.bodies
    assert body.keys() == {"model", "messages", "response_format", "temperature", "max_tokens", "seed"}
    assert (body["model"], stub.keys) == ("stub", {"Bearer k"})
    assert re.fullmatch("Read on.*Who it is about.*Name: Ada", stub.prompts[0], re.DOTALL)


def test_retries_are_bounded_and_a_row_that_uses_them_up_fails_alone(extract, files, stub):
    tries, may_answer = Counter(), threading.Event()
    faults = {"Busy": (429, {}), "Gateway": (502, "<html>"), "Dropped": None, "Broken": (500, {"error": "boom"})}

    def reply(text):
        tries[name := re.search(r"Name: (\w+)", text)[1]] += 1
        if name == "Slow":
            may_answer.wait(60)
        if name in faults and (tries[name] <= 2 or name == "Broken"):
            return faults[name]
        return (400, {"detail": "no"}) if name == "Refused" else perfect_reader(text)

    stub.reply = reply
    rows = extract(*table(files, *faults, "Refused"), "--max-retries", "2")
    assert [row["name"] or row["warnings"] for row in rows] == [
        "Busy",
        "Gateway",
        "Dropped",
        "http_500: boom",
        "http_400: no",
    ]
    assert tries == {**dict.fromkeys(faults, 3), "Refused": 1}
    [slow] = extract(*table(files, "Slow"), "--max-retries", "0", "--timeout", "2", status=1)
    may_answer.set()
    assert "no answer in 2 s" in slow["warnings"]


def test_the_wait_grows_and_heeds_retry_after():
    plain, asking, endless = (httpx.Response(429, headers={"Retry-After": text}) for text in ("soon", "30", "9999"))
    assert remote._delay_s(plain, 0) < remote._delay_s(plain, 1) < remote._delay_s(asking, 1) == 30
    assert remote._delay_s(plain, 9999) == remote._delay_s(endless, 0) == 60


@pytest.mark.parametrize(
    ("answer", "status", "message"),
    [
        ((503, "down"), 1, "fails every request"),
        ((401, {}), 2, "--api-key"),
        ((404, {"error": "no such model"}), 2, "no such model"),
    ],
)
def test_a_server_that_can_answer_nothing_ends_the_run(extract, files, stub, answer, status, message):
    stub.reply = lambda _: answer
    assert extract(*table(files, *range(500)), status=status) is None
    assert message in extract.errors and len(stub.bodies) < 500


def test_a_server_that_is_not_there(extract, files, stub):
    stub.shutdown()
    stub.socket.close()
    assert extract(*table(files, "Ada"), status=1) is None and "cannot reach" in extract.errors


@pytest.mark.parametrize(
    ("answer", "status", "warning"),
    [
        (completion("Sure! Here it is"), "failed", "did not enforce the schema"),
        (completion({"name": 5, "age": 1, "tags": []}), "failed", "$.name"),
        (completion('{"name": "A', "length"), "cut", "--max-tokens"),
        ((200, "<html>"), "failed", "did not send a chat completion"),
        ((200, {"choices": [5]}), "failed", "did not send a chat completion"),
    ],
)
def test_a_bad_reply_never_passes_as_a_record(extract, files, stub, answer, status, warning):
    stub.reply = lambda text: answer if "Bad" in text else perfect_reader(text)
    bad, _ = extract(*table(files, "Bad", "Good"))
    assert (bad["name"], bad["status"]) == (None, status) and warning in bad["warnings"]


def test_another_servers_logprobs_give_the_probabilities_and_order_the_report(extract, files, stub):
    tokens = {
        "Hm": 0.1,
        '{"name":': 0.9,
        ' "<i>Z': 0.5,
        'oë"': 0.5,
        ', "age": ': 0.9,
        "5": 0.8,
        ', "tags": [': 1,
        '"x"': 0.4,
        "]}": 1,
    }
    logprobs = {"content": [{"token": token, "logprob": math.log(chance)} for token, chance in tokens.items()]}
    stub.reply = lambda _: completion("".join(tokens).removeprefix("Hm"), logprobs=logprobs)
    [row] = extract(*table(files, "<i>zoë is 5 <script>"), "--probabilities", "--report", "report.html")
    assert [row[f"{key}.probability"] for key in ("name", "age", "tags")] == [0.25, 0.8, 0.4]
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.findall(r">(/[\w/]+)<", page) == ["/name", "/tags/0", "/age"]
    assert re.findall("<mark>(.*?)</mark>", page) == ["&lt;i&gt;zoë", "5"] and page.count("Not found as written") == 1
    assert not re.search("<i>|<script|https?:", page)


def test_a_server_without_logprobs_gives_rows_without_probabilities(extract, files, stub):
    stub.reply = lambda text: (400, {"error": "no logprobs"}) if "logprobs" in stub.bodies[-1] else perfect_reader(text)
    [row] = extract(*table(files, "Ada"), "--probabilities", "--report", "report.html")
    assert (row["name"], row["name.probability"]) == ("Ada", None)


def test_our_own_engine_and_server_give_the_same_rows(extract, files, model, tokenizer, vocabulary):
    scripts = {
        b"Ada": '{"name": "Ada", "age": 36}',
        b"Old": '{"name": "Old", "age": 969}',
        b"": '{"name": "' + "ab" * 99,
    }
    scripts = {cue: answers(vocabulary, text, unsure=["36"]) for cue, text in scripts.items()}
    model.script = lambda tokens: next(each for cue, each in scripts.items() if cue in vocabulary.decode(tokens))(
        tokens
    )
    properties = {"name": {"type": "string"}, "age": {"type": "integer", "maximum": 99}}
    files({"schema.json": {"type": "object", "properties": properties, "required": list(properties)}})
    arguments = (*table(files, "Ada, 36", "Old, 969", "Endless"), "--probabilities", "--max-tokens", "40")
    whole, overruled, cut = rows = extract(*arguments, server=LOCAL)
    assert [row["status"] for row in rows] == [
        "whole",
        "overruled",
        "cut",
    ] and "1 whole, 1 cut, 1 overruled" in extract.errors
    assert whole["age.probability"] < 0.5 < whole["name.probability"]
    assert "maximum overruled it" in overruled["warnings"] and cut["name"].startswith("abab")
    with serving(model, tokenizer) as server:
        assert extract(*arguments, server=("--url", server.api_url)) == rows
    assert extract(*arguments, server=LOCAL) == rows and len(model.loads) == 1


def test_our_own_engine_counts_tokens_and_splits_only_what_does_not_fit(extract, files, model, vocabulary):
    model.script = answers(vocabulary, '{"name": null, "age": null, "tags": []}')
    files({"fits.txt": "Hello world" * 150, "long.txt": "Hello world" * 900})
    fits, long = extract("fits.txt", "long.txt", "--max-model-len", "1024", server=LOCAL)
    assert (fits["warnings"], long["status"]) == ("", "whole") and long["warnings"].startswith("read_in_parts")


@pytest.mark.parametrize(("flags", "tokens"), [((), 4096), (("--prefix-cache-tokens", "0"), 0)])
def test_our_own_engine_does_not_fill_its_kv_cache_with_past_rows(extract, files, model, vocabulary, flags, tokens):
    model.script = answers(vocabulary, '{"name": null, "age": null, "tags": []}')
    extract(*table(files, "Ada"), *flags, server=LOCAL)
    [(config, _)] = model.loads
    assert config.prefix_cache_tokens == tokens


def test_a_schema_that_our_engine_refuses_ends_the_run(extract, files, model):
    files({"schema.json": {"properties": {"a": {"type": "string", "pattern": "("}}}})
    assert extract(*table(files, "Ada"), server=LOCAL, status=2) is None and "/properties/a/pattern" in extract.errors
