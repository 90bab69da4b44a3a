import json
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from support.models import tiny_model

from maskwright import Regex
from maskwright.cli.flags import read_size


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "Hello world"),
        (["--raw"], " world"),
        (["--chat-template", "{{ messages[0].content }}"], " world"),
        (["--chat_template", "last.jinja", "--system", "Be kind."], " world"),
        (["--choice", "[red]Hi", "--choice", "[red]Hi"], "[red]Hi"),
        (["--regex", "a{3}"], "aaa"),
        (["--grammar", "yes.gbnf"], "yés"),
        (["--json-schema", "pair.json", "--guided-options", '{"whitespace": "compact"}'], "[true,null]"),
    ],
)
def test_generate(run, model, tmp_path, arguments, expected):
    (tmp_path / "last.jinja").write_text("{{ messages[-1].content }}\r\n", encoding="utf-8-sig")
    (tmp_path / "yes.gbnf").write_text('root ::= "y" rest\r\nrest ::= "és"\r\n', encoding="utf-16")
    (tmp_path / "pair.json").write_text('{"const": [true, null]}', encoding="utf-16")
    assert run("generate", "Hello", "--temperature", "0", *arguments) == (0, expected + "\n", "")


def test_a_reply_that_was_cut_says_so_and_fails_if_it_was_constrained(run, model):
    assert run("generate", "Hi", "--max-tokens", "1") == (
        0,
        "Hello\n",
        "warning: the reply was cut at its token limit\n",
    )
    status, _, errors = run("generate", "Hi", "--max-tokens", "1", "--regex", "[0-9]{20}")
    assert status == 1 and "budget_too_small" in errors and "incomplete" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--json-schema", "[b]missing\x1b.json"], r"cannot read [b]missing\x1b.json: No such file"),
        (["--json-schema", "broken.json"], "broken.json:2:9: this is not JSON: Expecting value"),
        (["--json-schema", "typo.json"], "(at /type)"),
        (["--regex", "a", "--choice", "a"], "give only one of"),
        (["--regex", "(a"], "--regex: "),
        (["--max-tokens", "0"], "--max-tokens must be"),
        (["--dtype", "fp8"], "--dtype must be one of"),
        (["--max-model-len", "lots"], "--max-model-len takes a number"),
        (["--max-model-len", "8K"], "--max-model-len is 8192, but the model's context is 4096"),
        (["--max-model-len", "2"], "error: the prompt has"),
        (["--guided-options", '{"whitespace": "wide"}'], "--guided-options: whitespace: "),
        (["--guided-decoding-backend", "nonesuch"], "no guide backend 'nonesuch'"),
        (["--chat-template", "missing.jinja"], "cannot read missing.jinja"),
        (["--chat-template", "{% for %}"], "the chat template is not valid Jinja: line 1"),
        (["--chat-template", "bad.jinja"], "bad.jinja: the chat template is not valid Jinja: line 3"),
        (["--model", "./missing"], "cannot load the model ./missing"),
    ],
)
def test_a_mistake_is_one_line(run, model, tmp_path, arguments, message):
    (tmp_path / "broken.json").write_text('{\n"type": }')
    (tmp_path / "bad.jinja").write_text("Hi\r\n\r\n{% for %}", encoding="utf-16")
    (tmp_path / "typo.json").write_text('{"type": "strnig"}')
    status, output, errors = run("generate", "Hi", *arguments)
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors


def test_a_damaged_model_is_one_line(run, tmp_path):
    (tmp_path / "config.json").write_text("{")
    status, _, errors = run("generate", "Hi", "--model", str(tmp_path))
    assert (status, errors.count("\n")) == (1, 1) and errors.startswith("error: cannot load the model")


def test_a_port_in_use_is_told_before_the_model_loads(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, errors = run("serve", "./missing", "--port", str(port))
    assert status == 1 and errors.startswith(f"error: cannot listen on 127.0.0.1:{port}: Address already in use")


def test_sizes():
    texts = ["4096", "1k", "1K", "1.5K", "2G", "auto", "-1"]
    assert [read_size("--size", text) for text in texts] == [4096, 1000, 1024, 1536, 2 << 30, None, None]


def test_a_vllm_command_line_from_start_to_interrupt(tmp_path, tokenizer):
    tiny_model(vocab_size=len(tokenizer), max_position_embeddings=8192).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    vllm = f"""--host 127.0.0.1 --port 0 --model {tmp_path} --served-model-name A B --enforce-eager
        --tensor-parallel-size 1 --gpu-memory-utilization 0.8 --max-model-len 4096 --dtype bf16
        --guided-decoding-backend outlines"""
    command = [sys.executable, "-m", "maskwright", *vllm.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/v1", line)))
            cards = httpx.get(f"{url}/models", timeout=60).json()["data"]
            body = {"model": "B", "prompt": "SECRET", "guided_json": json.dumps({"const": True})}
            reply = httpx.post(f"{url}/completions", json=body, timeout=60).json()
            server.send_signal(signal.SIGINT)
            log = server.communicate(timeout=60)[1]
        finally:
            server.kill()
    assert [(card["id"], card["max_model_len"]) for card in cards] == [("A", 4096), ("B", 4096)]
    [choice] = reply["choices"]
    assert (reply["model"], choice["text"], choice["diagnostics"]["backend"]) == ("A", "true", "outlines")
    assert "compiled constraint" in log and "POST /v1/completions" in log
    assert "SECRET" not in log and "Traceback" not in log


def test_generate_does_not_blame_a_lost_compile_on_the_constraint(run, model, lost_compiles):
    lost_compiles.append(Regex("a").key)
    status, _, errors = run("generate", "Hi", "--regex", "a")
    assert status == 1 and "try again" in errors and "--regex" not in errors
