import json
from importlib import import_module
from pathlib import Path

import pytest
from pooling.harness import pooling_worker
from server.harness import serving

FOLDER = Path(__file__).parents[2] / "examples/rag"
POOLING = {"embed": "sentence-transformers/all-MiniLM-L6-v2", "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2"}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return import_module


@pytest.fixture
def server(real_model, real_tokenizer, monkeypatch):
    with serving(real_model, real_tokenizer, pooling=pooling_worker(POOLING)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.api_url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.mark.model
def test_an_answer_has_whole_sentences_with_their_place_or_says_that_there_is_none(
    load, server, tmp_path, monkeypatch, capsys
):
    text = "# Café\r\n\r\nDogs are banned.\r\n\r\nThe hostel has 26 beds (in\r\ntwo rooms). It is run by Dr. Lee.\r\n"
    (tmp_path / "a.md").write_text(text, encoding="utf-8", newline="")
    replies = []
    for question in ("How many beds has the hostel?", "What is the capital of Australia?"):
        monkeypatch.setattr("sys.argv", ["ask.py", question, "--documents", str(tmp_path)])
        load("ask").main()
        replies.append(json.loads(capsys.readouterr().out))
    quote = replies[0]["quote"]
    assert "26" in replies[0]["answer"] and quote["text"].startswith("The hostel has 26 beds (in\r\ntwo rooms).")
    assert (quote["file"], quote["text"]) == ("a.md", text[quote["start"] : quote["end"]])
    assert (replies[1]["answer"], replies[1]["quote"]) == ("The documents do not say.", None)


def test_documents_are_cut_into_passages_however_they_were_saved(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.MD").write_text("# Title\n\nOne\ncafé.\n \n---\n\nTwo.", encoding="utf-16", newline="\r\n")
    (tmp_path / "b.txt").write_text("It ends. " + "word " * 161 + "x" * 801, encoding="utf-8-sig")
    (tmp_path / "c.png").write_bytes(b"\x89PNG")
    assert load("retrieval").read_passages(tmp_path) == [
        ("b.txt", 0, "It ends."),
        ("b.txt", 9, " ".join(["word"] * 160)),
        ("b.txt", 809, "word"),
        ("b.txt", 814, "x" * 800),
        ("b.txt", 1614, "x"),
        ("sub/a.MD", 11, "One\r\ncafé."),
        ("sub/a.MD", 33, "Two."),
    ]


def test_the_measure_credits_silence_only_where_the_documents_do_not_say(load):
    score, silent = load("measure").score, load("ask").NO_ANSWER
    reply = {"answer": "Monday", "quote": {"text": "It rained on Monday."}}
    assert [*score(reply, "rained").values(), *score(reply, None).values()] == [True, False, True, False]
    assert [*score(silent, "say").values(), *score(silent, None).values()] == [False, False, False, True]
