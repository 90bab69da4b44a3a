import shutil
import subprocess
import sys
import threading
from pathlib import Path

from cli.extract.stub import perfect_reader
from server.harness import wait_until


def test_a_killed_run_resumes_and_asks_for_no_finished_row_again(extract, files, stub):
    names, is_killed = [f"n{number}" for number in range(60)], threading.Event()
    files({"t.csv": "\n".join(["text", *(f"Name: {name}" for name in names)])})
    stub.reply = lambda text: (len(stub.bodies) <= 25 or is_killed.wait(60)) and perfect_reader(text)
    arguments = ["t.csv", "--column", "text", "--concurrency", "1"]
    command = [sys.executable, "-m", "maskwright", "extract", "--json-schema", "schema.json", "-o", "out.jsonl"]
    with subprocess.Popen([*command, "--url", stub.url, *arguments]) as process:
        try:
            wait_until(lambda: len(stub.bodies) > 25)
            assert extract(*arguments, status=1) is None and "another run" in extract.errors
        finally:
            process.kill()
    is_killed.set()
    assert [row["name"] for row in extract(*arguments)] == names
    assert "25 of 60 are already" in extract.errors and len(stub.bodies) == 61
    assert sorted(path.name for path in Path().glob("*out*")) == ["out.jsonl", "out.jsonl.progress"]


def test_a_later_run_asks_only_for_what_is_new_changed_or_failed(extract, files, stub):
    files({"in/b.txt": "Name: Same", "in/c.txt": "Name: Old", "in/d.txt": "Name: Flaky"})
    stub.reply = lambda text: (400, {}) if "Flaky" in text else perfect_reader(text)
    extract("in")
    files({"in/a.txt": "Name: New", "in/c.txt": "Name: Changed"})
    stub.reply, stub.bodies = perfect_reader, []
    assert [row["name"] for row in extract("in", "--explode", "tags")] == ["New", "Same", "Changed", "Flaky"]
    assert len(stub.bodies) == 3 and not any("Same" in prompt for prompt in stub.prompts)


def test_a_record_is_never_taken_for_another_model_prompt_or_schema(extract, files, stub):
    files({"a.txt": "Name: Ada", "other.json": {"type": "object"}})
    changes = [[], ["--model", "other"], ["--prompt", "Other"], ["--json-schema", "other.json"], ["--max-tokens", "99"]]
    for count, arguments in enumerate(changes, 1):
        extract("a.txt", *arguments)
        assert len(stub.bodies) == count


def test_a_table_that_was_edited_or_is_someone_elses_is_left_alone(extract, files, stub):
    files({"a.txt": "Name: Ada", "mine.csv": "my work"})
    extract("a.txt")
    files({"out.jsonl": {"name": "Ada, corrected"}})
    assert extract("a.txt", status=2) == [{"name": "Ada, corrected"}] and "out.jsonl was edited" in extract.errors
    extract("a.txt", "-o", "mine.csv", status=2)
    assert Path("mine.csv").read_text() == "my work" and len(stub.bodies) == 1


def test_a_damaged_progress_file_is_named_and_left_alone(extract, files):
    files({"a.txt": "Name: Ada", "out.jsonl.progress": "my notes " * 99})
    extract("a.txt", status=1)
    assert "out.jsonl.progress" in extract.errors and Path("out.jsonl.progress").read_text() == "my notes " * 99


def test_a_progress_file_of_format_1_resumes(extract, files, stub):
    """Never rewrite the stored file: it stands for those that users have."""
    shutil.copy(Path(__file__).parents[2] / "compatibility/stored/extract-1/out.jsonl.progress", ".")
    files({"a.txt": "Name: Ada Age: 36 #x", "t.txt": "Name: New"})
    stored, _ = extract("a.txt", "t.txt", "--report", "report.html")
    assert (stored["name"], stored["age"], stored["tags"], len(stub.bodies)) == ("Ada", 36, ["x"], 1)
    assert "Age: <mark>36</mark>" in Path("report.html").read_text(encoding="utf-8")
    files({"t.csv": "text\nName: Bo"})
    assert extract("t.csv", "--column", "text", "--report", "report.html")[0]["name"] == "Bo"
    assert len(stub.bodies) == 1
