"""Moves expensive native compiles out of the process that runs the model.

The compiler holds the GIL, which would stall the engine: a step acquires it hundreds of times.
"""

import pickle
import threading
from contextlib import suppress
from copy import copy

from maskwright.guided.backends.native import NativeBackend, NativeGuide
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.backends.worker import Workers
from maskwright.guided.compiler.limits import NotQuick, quickly
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.constraints import JsonSchema
from maskwright.guided.vocabulary import Vocabulary


class CompilerBusy(RuntimeError):
    """Too many costly constraints are waiting."""


class OffloadingBackend:
    """Compiles in-process within a few milliseconds' budget, and otherwise queues for a lazily started worker."""

    def __init__(self, backend: NativeBackend, vocabulary: Vocabulary, settings: CompileSettings) -> None:
        self.max_waiting: int | None = None
        """The queue's limit. A server sets it, so that expensive constraints cannot occupy every compile thread."""
        self._backend = backend
        self._start = lambda: Workers("native", _InWorker, vocabulary, settings)
        self._workers: Workers | None = None
        self._waiting: set[int] = set()
        self._turn = threading.Lock()

    def compile(self, constraint: AnyConstraint) -> NativeGuide:
        with suppress(NotQuick), quickly():
            return self._backend.compile(constraint)
        self._waiting.add(thread := threading.get_ident())
        try:
            if self.max_waiting is not None and len(self._waiting) > self.max_waiting:
                raise CompilerBusy(f"{self.max_waiting} costly constraints are waiting to be compiled")
            with self._turn:
                self._workers = self._workers or self._start()
                with suppress(RecursionError):  # too deeply nested to pickle or unpickle, so compile in-process
                    if built := self._workers.build(pickle.dumps(_without_model(constraint))):
                        return self._backend.load(*pickle.loads(built))
                return self._backend.compile(constraint)
        finally:
            self._waiting.remove(thread)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()


def _without_model(constraint: AnyConstraint) -> AnyConstraint:
    """Drops the Pydantic class, which the worker may be unable to import."""
    if isinstance(constraint, JsonSchema):
        constraint = copy(constraint)
        constraint.model = None
    return constraint


class _InWorker:
    """The worker's adapter. It also loads the rules into the core, so the core's refusals happen in the worker."""

    needless_imports = ()

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._backend = NativeBackend(vocabulary, max_bytes=32 << 20)

    def build(self, constraint: bytes) -> bytes:
        guide = self._backend.compile(pickle.loads(constraint))
        with suppress(RecursionError):
            return pickle.dumps((guide.rules, guide.notes))
        return b""
