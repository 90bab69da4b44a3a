"""Files that earlier releases wrote must still open. Those in `stored/` are from commit fde1ad4: never rewrite them."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from support.guides import BYTES, accepts
from support.loading import load_instead
from support.models import MockModel, says

import maskwright as mw
from maskwright.cli import main
from maskwright.fsm_cache import DiskCache
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.backends.worker import Workers

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", ["outlines", "xgrammar"])
def test_a_cache_entry_of_format_1_is_a_hit(name, tmp_path, monkeypatch):
    """An entry's key has Maskwright's version and the library's, so this also fails when one of those changes."""
    monkeypatch.setattr(Workers, "build", lambda *_: pytest.fail("it was compiled again"))
    cache = DiskCache(shutil.copytree(STORED / "guide-cache-1", tmp_path / "cache"))
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    with closing(mw.load_backend(name, BYTES, CompileSettings(disk=cache))) as backend:
        guide = backend.compile(mw.JsonSchema(schema))
    assert accepts(guide, '{"ok": true}') and not accepts(guide, '{"ok": 1}')


def test_a_half_finished_batch_output_of_format_1_resumes(tmp_path, monkeypatch, tokenizer, vocabulary):
    """The stored results say "Hello world", so a line that was answered again would show."""
    model = MockModel(len(tokenizer), says(vocabulary, "yes"))
    load_instead(monkeypatch, model, tokenizer)
    monkeypatch.chdir(shutil.copytree(STORED / "batch-1", tmp_path / "job"))
    *whole, torn = Path("out.jsonl").read_bytes().split(b"\n")
    settings = ["--model", "m", "--seed", "1", "--guided-options", '{"whitespace": "compact"}']
    with pytest.raises(SystemExit, match="0"):
        main(["run-batch", "-i", "in.jsonl", "-o", "out.jsonl", *settings])
    lines = Path("out.jsonl").read_bytes().splitlines()
    assert lines[:3] == whole and torn
    results = [json.loads(line) for line in lines]
    assert [each["custom_id"] for each in results] == ["text", "bad", "chat", "torn", "unanswered"]
    response, completion = (each["response"]["body"] for each in results[3:])
    assert (response["output"][0]["content"][0]["text"], completion["choices"][0]["text"]) == ("yes", "aaa")
