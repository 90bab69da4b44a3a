import json
import random
from importlib import import_module
from pathlib import Path

import pytest
from support.guides import compile_guide, random_text
from support.models import REAL_MODEL

import maskwright as mw

FOLDER = Path(__file__).parents[2] / "examples/rag"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return import_module


@pytest.mark.model
def test_a_question_is_answered_with_true_quotes(load, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["ask.py", "How many beds has the hostel?", "--model", REAL_MODEL])
    load("ask").main()
    reply, passages = json.loads(capsys.readouterr().out), load("retrieval").read_passages(FOLDER / "documents")
    assert "26" in reply["answer"] and reply["sources"] == ["staying.md#1"]
    assert reply["quotes"] and all(quote["text"] in passages[quote["source"]] for quote in reply["quotes"])


def test_no_reply_that_the_schema_allows_has_a_false_citation(load):
    quotable = {"a": ["It rained.", "We left."], "b": ["The sun shone."], "c": ["Snow fell."]}
    guide, rng = compile_guide(mw.JsonSchema(load("ask").schema_for(quotable))), random.Random(0)
    replies = [json.loads(random_text(guide, rng, budget=600)) for _ in range(40)]
    assert {len(reply["sources"]) for reply in replies} == {1, 2}
    for reply in replies:
        assert all(any(quote["text"] in text for text in quotable[quote["source"]]) for quote in reply["quotes"])
        assert len(set(reply["sources"]) & {quote["source"] for quote in reply["quotes"]}) == len(reply["sources"])


def test_documents_are_cut_into_passages_however_they_were_saved(load, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.MD").write_text("# Title\n\nOne\ncafé.\n \n\nTwo.", encoding="utf-16", newline="\r\n")
    (tmp_path / "b.txt").write_text("word " * 161, encoding="utf-8-sig")
    (tmp_path / "c.png").write_bytes(b"\x89PNG")
    expected = {"b.txt#1": " ".join(["word"] * 160), "b.txt#2": "word", "sub/a.MD#1": "One café.", "sub/a.MD#2": "Two."}
    assert load("retrieval").read_passages(tmp_path) == expected


def test_the_measure_tells_true_quotes_from_false_ones(load):
    quotes = [{"text": text, "source": "a"} for text in ("It rained", "sun", "Snow")]
    text = f"Sure! ```json\n{json.dumps({'answer': 'It rained.', 'quotes': quotes, 'sources': ['a']})}\n```"
    scores = load("measure").score(text, {"a": "It rained.", "b": "The sun shone."}, "rained")
    assert list(scores.values()) == [1, True, False, 3, 2, 1, True, True]
