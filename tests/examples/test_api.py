import json
import re
import runpy
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from server.harness import serving

pytestmark = pytest.mark.model

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def url(real_model, real_tokenizer):
    with serving(real_model, real_tokenizer) as server, pytest.MonkeyPatch.context() as patch:
        url = str(server.client.base_url.join("/v1"))
        patch.setenv("OPENAI_BASE_URL", url)
        patch.setenv("no_proxy", "127.0.0.1")
        yield url


@pytest.fixture
def output_of(url, capsys):
    def output_of(name):
        runpy.run_path(str(ROOT / "examples/api" / name))
        return capsys.readouterr().out.strip()

    return output_of


def test_sdk(output_of):
    assert output_of("sdk.py") == "Order(drink='tea', cups=2)"


def test_regex(output_of):
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", output_of("regex_reply.py"))


def test_grammar(output_of):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE employees (id, name, department, salary, age)")
        assert database.execute(output_of("grammar.py")).description


def test_classify(output_of):
    assert re.fullmatch(r"Positive \{'Positive': 0\.[5-9]\d*, 'Negative': .+\}", output_of("classify.py"))


def test_tools(output_of):
    assert output_of("tools.py").splitlines() == ['Weather {"city": "Oslo"}', "Answer(degrees=4)"]


def test_curl(url):
    reply = json.loads(subprocess.run([ROOT / "examples/api/curl.sh"], capture_output=True, check=True).stdout)
    assert json.loads(reply["choices"][0]["message"]["content"]) == {"capital": "Paris"}


def test_the_readme(url, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    for theirs, ours in (("http://127.0.0.1:8000/v1", url), ("HuggingFaceTB/SmolLM2-360M-Instruct", "first")):
        assert theirs in code
        code = code.replace(theirs, ours)
    exec(code, {"__name__": "__main__"})
    assert re.fullmatch(r"name='.+' address=Address\(city='London', country='.+'\)\n", capsys.readouterr().out)
