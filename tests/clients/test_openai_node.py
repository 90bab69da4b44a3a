import json
import subprocess
from pathlib import Path

import pytest
from clients.parcels import ANSWER, FIELDS, QUESTION, WHEREABOUTS
from server.harness import call
from support.programs import lacking, program

FOLDER = Path(__file__).parent / "node"

pytestmark = pytest.mark.parametrize("way", ["parse", "stream"])


def ask(way):
    node = program("node")
    if not (FOLDER / "node_modules").is_dir():
        lacking("needs the Node SDK, which `make test` installs where npm is on the PATH")
    run = subprocess.run([node, FOLDER / "ask.js", way, QUESTION, WHEREABOUTS], stdout=subprocess.PIPE, check=True)
    return json.loads(run.stdout)


def test_it_calls_a_tool_and_then_parses_the_answer_with_and_without_tools(server, way):
    server.says(call("Track", code="P-123"), after={WHEREABOUTS: ANSWER})
    expected = [{"code": "P-123"}, FIELDS, FIELDS]
    assert ask(way) == {"chat": expected, "responses": expected}


def test_a_fault_is_thrown_with_its_message(server, way):
    server.model.script = lambda tokens: dict.fromkeys(range(server.runtime.vocabulary.size), float("nan"))
    outcomes = ask(way)
    assert "logits" in outcomes["chat"] and "logits" in outcomes["responses"]
