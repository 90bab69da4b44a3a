import json
from pathlib import Path

import pytest
from cli.extract.stub import running_stub

from maskwright.cli.extract import remote

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"], "description": "Who it is about"},
        "age": {"type": ["integer", "null"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "age", "tags"],
}


@pytest.fixture
def stub(monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_DELAY_S", 0)
    with running_stub() as stub:
        yield stub


@pytest.fixture
def files(run):
    """Writes texts, bytes or JSON data, by their paths in the test's folder."""

    def files(contents):
        for name, content in contents.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    files({"schema.json": PERSON})
    return files


@pytest.fixture
def extract(run, files, stub):
    """Runs the command on the stub, unless `server` has other flags. Gives the rows of `out.jsonl`.

    `extract.errors` is then what it said.
    """

    def extract(*arguments, status=0, server=("--url", stub.url)):
        code, _, extract.errors = run("extract", "--json-schema", "schema.json", "-o", "out.jsonl", *server, *arguments)
        assert code == status, extract.errors
        out = Path("out.jsonl")
        return [json.loads(line) for line in out.read_bytes().splitlines()] if out.exists() else None

    return extract
