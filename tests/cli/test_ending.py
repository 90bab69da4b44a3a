"""How a real server process ends."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest
from support.models import tiny_model
from transformers import AutoConfig

LONG = {
    "prompt": "Hi",
    "max_tokens": 600,
    "ignore_eos": True,
    "stream": True,
    "stream_options": {"include_usage": True},
}


@pytest.fixture
def streaming(tmp_path, tokenizer):
    tiny_model(vocab_size=len(tokenizer) + len(tokenizer) % 2).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    @contextmanager
    def streaming(*flags):
        """The server, and the rest of the events of a long reply that has begun."""
        command = [sys.executable, "-m", "maskwright", "serve", str(tmp_path), "--port", "0", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = server.url = next(
                    found[0] for line in server.stderr if (found := re.search(r"http://\S+/v1", line))
                )
                with httpx.stream("POST", f"{url}/completions", json=LONG, timeout=60, trust_env=False) as response:
                    events = filter(None, response.iter_lines())
                    next(events)
                    yield server, events
            finally:
                server.kill()

    return streaming


def test_a_model_that_the_engines_process_cannot_load_is_one_line(tmp_path, run):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    status, _, errors = run("serve", str(tmp_path), "--port", "0")
    assert status == 1 and "it is a bert model" in errors.splitlines()[-1]


def test_sigterm_lets_open_requests_finish(streaming):
    with streaming() as (server, events):
        server.send_signal(signal.SIGTERM)
        *_, usage, done = events
        assert '"completion_tokens":600' in usage and done == "data: [DONE]"
        assert server.wait(60) in (0, -signal.SIGTERM)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_dead_engine_or_rank_fails_open_requests_and_health_and_ends_the_server(streaming, ranks):
    with streaming("--tensor-parallel-size", str(ranks)) as (server, events):
        psutil.Process(server.pid).children(recursive=True)[ranks - 1].kill()
        *_, error, _ = events
        assert "engine_stopped" in error
        assert httpx.get(server.url.replace("/v1", "/health"), trust_env=False).status_code == 503
        assert "the server has ended, because" in server.communicate(timeout=60)[1] and server.returncode == 1
