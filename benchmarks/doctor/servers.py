"""Starts each server in one of its set-ups. The caller provides a loopback-only network namespace."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from cases import Setup

QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "OLLAMA_NO_CLOUD": "1",
}
"""Turns off telemetry, update checks and progress bars."""
PORT = "8400"
URL = f"http://127.0.0.1:{PORT}"
_ADDRESS = ("--host", "127.0.0.1", "--port", PORT)
_START_TIMEOUT_S = 600


@dataclass
class Launcher:
    checkpoint: Path
    gguf: Path | None
    quantizer: str
    scratch: Path
    logs: Path

    @contextmanager
    def serving(self, server: str, command: list[str], setup: Setup) -> Iterator[str]:
        """Yields the model's name, once the server at `URL` answers for it."""
        with ExitStack() as self._processes:
            self._log = self._processes.enter_context(open(self.logs / f"{server}.log", "a"))
            yield getattr(self, f"_{server.replace('.', '_')}")(command, setup)

    def _vllm(self, command: list[str], setup: Setup) -> str:
        self._start([*command, self._checkpoint(setup), *_ADDRESS, "--max-model-len", "2048", *setup.flags])
        return self._model()

    def _llama_cpp(self, command: list[str], setup: Setup) -> str:
        self._start([*command, "--model", self._gguf(setup), *_ADDRESS, "--ctx-size", "2048", *setup.flags])
        return self._model()

    def _ollama(self, command: list[str], setup: Setup) -> str:
        os.environ.update(OLLAMA_HOST=URL, OLLAMA_MODELS=str(self.scratch / "ollama"))
        self._start([*command, "serve"])
        self._wait(f"{URL}/api/version")
        lines = [f"FROM {self._gguf(setup)}", "PARAMETER num_thread 1", *setup.flags, ""]
        (self.scratch / "Modelfile").write_text("\n".join(lines))
        self._run([*command, "create", "smol", "--file", "Modelfile"])
        return "smol"

    def _transformers(self, command: list[str], setup: Setup) -> str:
        self._start([*command, "serve", checkpoint := self._checkpoint(setup), *_ADDRESS, "--device", "cpu"])
        self._wait(f"{URL}/health")
        return checkpoint

    def _fastchat(self, python: list[str], setup: Setup) -> str:
        self._start([*python, "-m", "fastchat.serve.controller"])
        self._wait("http://localhost:21001/test_connection")
        model = ("--model-path", self._checkpoint(setup), "--device", "cpu")
        self._start([*python, "-m", "fastchat.serve.model_worker", *model, *setup.flags])
        self._wait("http://localhost:21002/docs")
        self._start([*python, "-m", "fastchat.serve.openai_api_server", *_ADDRESS])
        return self._model()

    def _checkpoint(self, setup: Setup) -> str:
        folder = self.scratch / "SmolLM2-135M-Instruct"  # FastChat picks a template by this name
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.checkpoint, folder)
        for name, text in (setup.files or {}).items():
            if name.endswith(".json"):
                text = json.dumps(json.loads((folder / name).read_text()) | json.loads(text))
            (folder / name).write_text(text)
        return str(folder)

    def _gguf(self, setup: Setup) -> str:
        if setup.weights is None:
            return str(self.gguf)
        self._run([self.quantizer, str(self.gguf), rounded := str(self.scratch / "rounded.gguf"), setup.weights])
        return rounded

    def _run(self, command: list[str]) -> None:
        subprocess.run(command, cwd=self.scratch, stdout=self._log, stderr=self._log, check=True)

    def _start(self, command: list[str]) -> None:
        self._last = process = subprocess.Popen(
            command, cwd=self.scratch, stdout=self._log, stderr=self._log, start_new_session=True
        )

        @self._processes.callback
        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _model(self) -> str:
        return self._wait(f"{URL}/v1/models").json()["data"][0]["id"]

    def _wait(self, url: str) -> httpx.Response:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self._last.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                return httpx.get(url, trust_env=False).raise_for_status()
            time.sleep(0.5)
        sys.exit(f"the server did not start: see {self._log.name}")
