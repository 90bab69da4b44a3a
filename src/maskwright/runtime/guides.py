"""Compiles constraints to guides in the background, through the guide cache and the backend that is named."""

import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import Protocol, cast

from maskwright.engine import InvalidParameter
from maskwright.fsm_cache import CacheKey, GuideCache
from maskwright.fsm_cache.memory import COMPILE_THREADS
from maskwright.guided import Constraint, Vocabulary, load_backend
from maskwright.guided.backends.native import NativeBackend
from maskwright.guided.backends.offload import OffloadingBackend
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.composites import AnyConstraint, ToolError, naming_tool
from maskwright.guided.errors import BackendUnavailable, TooDeep, blaming
from maskwright.guided.protocol import Backend, Closes, Forces, Guide
from maskwright.metrics import Metrics
from maskwright.runtime.calling import InvalidTool
from maskwright.runtime.options import GuidedOptions

GUIDE_CACHE_BYTES = 256 << 20


class GuideSource(Protocol):
    """What a `Runtime` needs of `Guides`, which are in the engine's process."""

    def get(
        self, backend: str, constraint: AnyConstraint, options: GuidedOptions, tool: str | None = None
    ) -> Future[Guide]: ...
    def touch(self, backend: str, constraint_key: str) -> None: ...
    def shed_load(self) -> None: ...
    def close(self) -> None: ...


class Guides:
    """Loads each backend when it is first used. Safe to call from any thread."""

    def __init__(self, vocabulary: Vocabulary, cache_bytes: int, settings: CompileSettings, metrics: Metrics) -> None:
        self._cache: GuideCache[Guide] = GuideCache(cache_bytes)
        self._vocabulary = vocabulary
        self._settings = settings
        self._metrics = metrics
        self._backends: dict[str, Backend] = {}
        metrics.guide_bytes.set_function(lambda: self.nbytes)
        self._loading: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def nbytes(self) -> int:
        """The memory that the cached guides take."""
        return self._cache.nbytes

    def backend(self, name: str) -> Backend:
        with self._loading[name]:  # one lock each, since importing a library can take seconds
            if name not in self._backends:
                try:
                    backend = load_backend(name, self._vocabulary, self._settings)
                except BackendUnavailable as error:
                    raise InvalidParameter("guided_decoding_backend", str(error)) from error
                if isinstance(backend, NativeBackend):
                    backend = OffloadingBackend(backend, self._vocabulary, self._settings)
                self._backends[name] = backend
            return self._backends[name]

    def shed_load(self) -> None:
        """From now on, a costly constraint that would leave no thread for the cheap ones fails with `CompilerBusy`."""
        cast(OffloadingBackend, self.backend("native")).max_waiting = COMPILE_THREADS - 2

    def get(
        self, backend: str, constraint: AnyConstraint, options: GuidedOptions, tool: str | None = None
    ) -> Future[Guide]:
        """The future fails with `ConstraintError`, or with `InvalidParameter` for a tool or an option at fault.

        If the machine is at fault, it fails with `CompilerUnavailable` or `CompilerBusy`.
        `tool` names the tool whose parameters the constraint is.
        """
        key = self._key(backend, constraint.key)
        self._metrics.guide_queries.inc()
        self._metrics.guide_hits.inc(key in self._cache)
        compiled = self._cache.get(key, lambda: self._compile(backend, constraint))
        checked: Future[Guide] = Future()
        checked.set_running_or_notify_cancel()

        def check(compiled: Future[Guide]) -> None:
            try:
                with naming_tool(tool):
                    _check_abilities(backend, compiled.result(), options)
            except ToolError as error:
                checked.set_exception(InvalidTool(error))
            except Exception as error:
                checked.set_exception(error)
            else:
                checked.set_result(compiled.result())

        compiled.add_done_callback(check)
        return checked

    def touch(self, backend: str, constraint_key: str) -> None:
        self._cache.touch(self._key(backend, constraint_key))

    def close(self) -> None:
        self._cache.close()
        for backend in list(self._backends.values()):
            if close := getattr(backend, "close", None):
                close()

    def _key(self, backend: str, constraint_key: str) -> CacheKey:
        return CacheKey(backend, self._vocabulary.fingerprint, constraint_key)

    def _compile(self, name: str, constraint: AnyConstraint) -> Guide:
        backend = self.backend(name)
        with self._metrics.compile_time.labels(name).time():
            if name != "native":
                with blaming(name):
                    return backend.compile(cast(Constraint, constraint))  # only native is given composite constraints
            try:  # a crash in our own backend is the server's fault, not the constraint's
                return cast(OffloadingBackend, backend).compile(constraint)
            except RecursionError:
                raise TooDeep from None


def _check_abilities(backend: str, guide: Guide, options: GuidedOptions) -> None:
    asked = options.asked()
    for option, ability, without in (("on_length", Closes, "truncate"), ("force_tokens", Forces, False)):
        if asked.get(option, without) != without:
            with blaming(backend):
                matcher = guide.matcher()
            if not isinstance(matcher, ability):
                message = f"{backend} lacks {option}={asked[option]!r}: leave it out, or use native"
                raise InvalidParameter(f"guided_options.{option}", message)
