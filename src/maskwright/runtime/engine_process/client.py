"""The `EngineClient` of an engine in a child process."""

import logging
import pickle
import subprocess
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple

from maskwright.engine import EngineStopped, Output, Request
from maskwright.engine.client import EngineInfo, OnOutput, RequestId
from maskwright.processes import Child
from maskwright.reporting import log_failure
from maskwright.runtime.engine_process.messages import encode

logger = logging.getLogger(__name__)

_EXIT_TIMEOUT_S = 5
"""For the child to end its step and its own children. After that it is killed."""


class _Open(NamedTuple):
    on_output: OnOutput
    unfinished: set[int]


class ProcessClient:
    """One thread writes to the child and one reads from it, so that no caller waits for the pipe."""

    info: EngineInfo
    """The owner sets it, once the child has started its engine."""

    def __init__(self) -> None:
        self.lost: Future[str] = Future()
        self._child = Child(_run_child, {})
        self._unsent: SimpleQueue[bytes | None] = SimpleQueue()
        self._numbers = count()
        self._lock = threading.Lock()
        # Under the lock, these gain entries only while `_stopped` is None, so none is left unanswered.
        self._calls: dict[int, Future[Any]] = {}
        self._open: dict[RequestId, _Open] = {}
        self._stopped: str | None = None
        for work in (self._write, self._read):
            threading.Thread(target=work, name="maskwright-engine-pipe", daemon=True).start()

    def send(self, *message: Any) -> None:
        """Has the child run a method of `child._Host`. It takes no lock, so a finalizer may call it."""
        if self._stopped is None:
            self._unsent.put(encode(*message))

    def call(self, *message: Any) -> Future[Any]:
        """As `send`, for the method's result."""
        return self.ask("call", *message)[1]

    def ask(self, name: str, *arguments: Any) -> tuple[int, Future[Any]]:
        """For a method that takes a new number first, and answers under it."""
        number, answer = next(self._numbers), Future[Any]()
        answer.set_running_or_notify_cancel()
        data = encode(name, number, *arguments)
        with self._lock:
            self.check_health()
            self._calls[number] = answer
        self._unsent.put(data)
        return number, answer

    def submit(self, requests: Mapping[RequestId, Request], on_output: OnOutput) -> None:
        """A request's guide must be a `RemoteGuide`."""
        for request in requests.values():
            self.info.check(request)
        entries = [
            (each, replace(own, guide=None), getattr(own.guide, "number", None)) for each, own in requests.items()
        ]
        data = encode("submit", entries)
        with self._lock:
            self.check_health()
            self._open |= {each: _Open(on_output, set(range(request.params.n))) for each, request in requests.items()}
        self._unsent.put(data)

    def abort(self, ids: Collection[RequestId]) -> None:
        with self._lock:
            known = [each for each in ids if self._open.pop(each, None)]
        if known:
            self.send("abort", known)

    def check_health(self) -> None:
        if self._stopped is not None:
            raise EngineStopped(self._stopped)

    def close(self) -> None:
        self._stop("the engine was shut down")
        with suppress(subprocess.TimeoutExpired):
            self._child.process.wait(_EXIT_TIMEOUT_S if hasattr(self, "info") else 0)
        self._child.kill()

    def _stop(self, reason: str) -> bool:
        """Returns whether it was still running."""
        with self._lock:
            if self._stopped is not None:
                return False
            self._stopped = reason
            calls, self._calls, unanswered, self._open = self._calls, {}, self._open, {}
        self._unsent.put(None)
        for answer in calls.values():
            answer.set_exception(EngineStopped(reason))
        for request_id, (on_output, unfinished) in unanswered.items():
            for index in sorted(unfinished):
                on_output(request_id, Output(index, error=EngineStopped(reason)))
        return True

    def _write(self) -> None:
        with suppress(OSError):  # `_read` reports it
            while (data := self._unsent.get()) is not None:
                self._child.channel.send_bytes(data)
            self._child.channel.send_bytes(encode("stop"))

    def _read(self) -> None:
        try:
            while True:
                name, *arguments = pickle.loads(self._child.channel.recv_bytes())
                getattr(self, f"_on_{name}")(*arguments)
        except (EOFError, OSError):
            self._on_lose(f"the engine's process ended with the status {self._child.process.wait()}")
        except Exception as error:
            log_failure(logger, "a message from the engine failed", error)
            self._on_lose(f"a message from the engine's process failed with {type(error).__name__}")

    # What the child may name.

    def _on_answer(self, number: int, result: Any, error: Exception | None) -> None:
        with self._lock:
            answer = self._calls.pop(number, None)
        if answer is not None and error is not None:
            answer.set_exception(error)
        elif answer is not None:
            answer.set_result(result)

    def _on_deliver(self, outputs: list[tuple[RequestId, Output]]) -> None:
        for request_id, output in outputs:
            if (known := self._open.get(request_id)) is not None:
                if output.finished:
                    known.unfinished.discard(output.index)
                known.on_output(request_id, output)

    def _on_log(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).handle(record)

    def _on_lose(self, reason: str) -> None:
        if self._stop(f"the engine died: {reason}"):
            self.lost.set_result(reason)


def _run_child(channel: Connection) -> None:
    from maskwright.runtime.engine_process.child import serve  # it imports torch

    serve(channel)
