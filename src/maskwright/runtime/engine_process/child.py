"""The engine's process. Its main thread runs the parent's calls, while the engine has a thread of its own."""

import logging
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from typing import Any

from maskwright.engine import EngineConfig, EngineError, Output, Request
from maskwright.engine.client import EngineInfo, RequestId
from maskwright.engine.engine import Engine
from maskwright.engine.in_process import InProcessClient
from maskwright.engine.loader import load_model, logits_width
from maskwright.guided import Vocabulary
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.protocol import Guide
from maskwright.metrics import Metrics
from maskwright.runtime.engine_process.messages import Loaded, encode
from maskwright.runtime.guides import Guides
from maskwright.runtime.interpreter import tuned_for_serving
from maskwright.runtime.options import GuidedOptions


def serve(channel: Connection) -> None:
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        host = _Host(channel, cleanup)
        while (message := pickle.loads(channel.recv_bytes())) != ("stop",):
            getattr(host, message[0])(*message[1:])


class _Forwarder(QueueHandler):
    def __init__(self, send: Callable[..., None]) -> None:
        logging.Handler.__init__(self)
        self._send = send

    def enqueue(self, record: logging.LogRecord) -> None:
        self._send("log", record)


class _Host:
    """Its public methods are those that the parent may name."""

    def __init__(self, channel: Connection, cleanup: ExitStack) -> None:
        self._channel, self._cleanup = channel, cleanup
        self._sending = threading.Lock()
        self._metrics = Metrics()
        self._held_guides: dict[int, Guide] = {}
        self._outputs: list[tuple[RequestId, Output]] = []

    def call(self, number: int, name: str, *arguments: Any) -> None:
        """Runs another method, and sends back its result or its exception."""
        try:
            self._send("answer", number, getattr(self, name)(*arguments), None)
        except Exception as error:
            self._send("answer", number, None, error)

    def load(self, config: EngineConfig, log_level: int) -> Loaded:
        logging.getLogger().addHandler(_Forwarder(self._send))
        logging.getLogger("maskwright").setLevel(log_level)
        self._config, self._model = config, load_model(config)
        if ranks := getattr(self._model, "ranks", None):
            self._cleanup.callback(ranks.close)
        configs = self._model.config, getattr(self._model, "generation_config", None)
        return Loaded(logits_width(self._model), pickle.dumps(configs))

    def start(
        self, vocabulary: Vocabulary, tokenizer: Any, backend: str, cache_bytes: int, compiling: CompileSettings
    ) -> EngineInfo:
        self._guides = Guides(vocabulary, cache_bytes, compiling, self._metrics)
        self._cleanup.callback(self._guides.close)
        self._guides.backend(backend)
        engine = self._cleanup.enter_context(Engine(self._model, vocabulary, tokenizer, self._config, self._metrics))
        engine.after_outputs = self._send_outputs
        engine.lost.add_done_callback(lambda lost: self._send("lose", lost.result()))
        self._engine = InProcessClient(engine)
        self._cleanup.enter_context(tuned_for_serving())
        return engine.info

    def submit(self, requests: list[tuple[RequestId, Request, int | None]]) -> None:
        """Each request comes with the number of its guide."""
        guided = {
            own_id: request if number is None else replace(request, guide=self._held_guides[number])
            for own_id, request, number in requests
        }
        try:
            self._engine.submit(guided, self._collect)
        except EngineError as error:
            failed = [(own_id, index) for own_id, request in guided.items() for index in range(request.params.n)]
            self._send("deliver", [(own_id, Output(index, error=error)) for own_id, index in failed])

    def abort(self, ids: list[RequestId]) -> None:
        self._engine.abort(ids)

    def compile(
        self, number: int, backend: str, constraint: AnyConstraint, options: GuidedOptions, tool: str | None
    ) -> None:
        """Answers once the guide is ready, with its notes. It is held under `number` until `drop`."""
        self._guides.get(backend, constraint, options, tool).add_done_callback(partial(self._hold, number))

    def drop(self, number: int) -> None:
        del self._held_guides[number]

    def touch(self, backend: str, constraint_key: str) -> None:
        self._guides.touch(backend, constraint_key)

    def shed_load(self) -> None:
        self._guides.shed_load()

    def metrics(self) -> object:
        return self._metrics.families()

    def _hold(self, number: int, compiled: Future[Guide]) -> None:
        if (error := compiled.exception()) is not None:
            self._send("answer", number, None, error)
        else:
            self._held_guides[number] = guide = compiled.result()
            self._send("answer", number, list(getattr(guide, "notes", ())), None)

    def _collect(self, request_id: RequestId, output: Output) -> None:
        self._outputs.append((request_id, output))

    def _send_outputs(self) -> None:
        outputs, self._outputs = self._outputs, []
        self._send("deliver", outputs)

    def _send(self, *message: Any) -> None:
        data = encode(*message)
        with self._sending, suppress(OSError):  # the parent has gone
            self._channel.send_bytes(data)
