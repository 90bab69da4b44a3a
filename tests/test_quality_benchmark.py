"""The benchmark of answer quality marks replies as its docs say."""

import json
import runpy
from pathlib import Path

import pytest

from maskwright.cli.errors import CommandError

FOLDER = Path(__file__).parents[1] / "benchmarks"
quality = runpy.run_path(str(FOLDER / "quality.py"))
TRUTH = {"name": ["Ada Byron"], "city": ["London"], "seats": [None, 1], "tags": [["maths", "poetry"]]}
CASE = {"messages": [], "schema": {}, "truth": TRUTH}


def choice(record, **chances):
    fields = {f"/{key}": {"probability": chance} for key, chance in chances.items()}
    return {"message": {"content": json.dumps(record)}, "fields": fields}


def test_a_made_up_value_costs_as_much_as_a_missed_one():
    record = {"name": "ada  byron.", "city": None, "email": "a@b.c", "age": 3, "tags": ["Maths", "maths"]}
    scored = quality["score"]([quality["Case"](**CASE)], [choice(record, name=0.5, email=0.1, age=0.5)])
    assert scored == {"f1": 0.444, "auc": 0.75, "right": 2, "wrong": 3, "missed": 2, "perfect": 0, "flagged": 0}


def test_a_number_matches_a_label_that_was_saved_as_text():
    case = quality["Case"](**CASE)
    assert case.accepts(72000, "72000")
    assert case.accepts(True, "TRUE")
    assert not case.accepts(1.5, "15")


def test_a_file_from_windows_reads_the_same_and_a_bad_line_is_named(tmp_path):
    clean = FOLDER / "quality_cases.jsonl"
    (path := tmp_path / "cases.jsonl").write_text("\n" + clean.read_text(), encoding="utf-16", newline="\r\n")
    assert quality["read_cases"](path) == quality["read_cases"](clean)
    path.write_text(f"{json.dumps(CASE)}\n{json.dumps(CASE | {'truth': {'name': 'Ada'}})}")
    with pytest.raises(CommandError, match=r"cases.jsonl:2: truth: name: "):
        quality["read_cases"](path)
