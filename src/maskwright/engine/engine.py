"""Runs `EngineCore` in a busy loop on its own thread, and takes requests from other threads."""

import atexit
import ctypes
import logging
import os
import random
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

import torch
from transformers import PreTrainedModel

from maskwright.engine.client import EngineInfo
from maskwright.engine.config import EngineConfig, for_device
from maskwright.engine.core import EngineCore
from maskwright.engine.errors import EngineStopped
from maskwright.engine.models.checkpoint import logits_width
from maskwright.engine.models.tensor_parallel import WorkerGroup
from maskwright.engine.overlap import OverlappingCore
from maskwright.engine.request import Output, Request
from maskwright.engine.sampling.sampler import derive_seed
from maskwright.engine.scheduling.fairness import RequestShare
from maskwright.engine.sequences.sequence import Sequence
from maskwright.engine.sequences.stats import StepStats
from maskwright.engine.sequences.token_tables import TokenTables
from maskwright.engine.threads import ThreadGovernor, default_threads
from maskwright.guided import Vocabulary
from maskwright.metrics import Metrics
from maskwright.reporting import log_failure

logger = logging.getLogger(__name__)

Callback = Callable[[Output], None]
Abort = Callable[[], None]
"""Frees a request's sequences. Only outputs already on their way still arrive. Harmless after the end."""


class Engine:
    """Runs requests on one model. Every method may be called from any thread. It is a context manager.

    The model is the engine's alone until `shutdown`, and its weights may stay packed after that.
    `vocabulary.size` is `logits_width(model)`. `tokenizer` is used to detokenize special tokens,
    and a leading space. The other tensor parallel ranks end with the engine.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        vocabulary: Vocabulary,
        tokenizer: Any,
        config: EngineConfig | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        config = for_device(config or EngineConfig(), model.device.type)
        ranks: WorkerGroup | None = getattr(model, "ranks", None)
        if vocabulary.size != (width := logits_width(model)):
            raise ValueError(f"the vocabulary has {vocabulary.size} tokens, but the model has {width} logits")
        self.config, self.ranks = config, ranks
        self.metrics = metrics or Metrics()
        self.lost: Future[str] = Future()
        """Gets the reason if the engine stops by itself, for good."""
        self.after_outputs: Callable[[], None] = lambda: None
        """Called on the engine's thread after the callbacks of each step."""
        self._stats, self._unreported_stats = StepStats(self.metrics), StepStats(Metrics())
        self._outbox: list[tuple[Callback, list[Sequence], Output]] = []
        self._tables = TokenTables(vocabulary, tokenizer)
        self._seeds = random.Random(config.seed)
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        # Under the lock, a sequence joins `_open` only while `_stopped` is None, so none is left unanswered.
        self._open: set[Sequence] = set()
        self._stopped: str | None = None
        self._has_aborted = False
        self._pid = os.getpid()
        # Tensor parallel ranks have shared the threads out already.
        self._threads = torch.get_num_threads() if ranks else config.threads or default_threads()
        self._is_on_cpu = model.device.type == "cpu"
        ready: Future[EngineCore] = Future()
        build = partial(
            OverlappingCore if config.async_scheduling else EngineCore,
            model,
            vocabulary,
            config,
            ranks,
            self.metrics,
            self._hand_over,
        )
        self._thread = threading.Thread(target=self._run, args=(build, ready), name="maskwright-engine", daemon=True)
        self._thread.start()
        self._core = ready.result()
        atexit.register(self.shutdown)  # a daemon thread that is inside torch at exit aborts the process
        if ranks is not None:
            ranks.lost.add_done_callback(lambda lost: self._die(lost.result()))
        self.dtype = model.dtype
        self.max_model_len = self._core.limits.max_model_len
        threads = ", one thread" if self._threads == 1 else f", {self._threads} threads"
        self.description = self._core.description + threads * self._is_on_cpu
        dtype = str(self.dtype).removeprefix("torch.")
        refusal = self._core.runner.image_support.refusal
        self.info = EngineInfo(
            config, dtype, self.max_model_len, vocabulary.size, self.description, refusal, self._core.is_quantized
        )

    @property
    def healthy(self) -> bool:
        """Whether it takes requests."""
        return self._stopped is None and not self._is_forked

    @property
    def open_sequences(self) -> int:
        """The number of sequences that are running or waiting."""
        return len(self._open)

    def check(self, request: Request) -> None:
        """Raises what `submit` would: `InvalidParameter`, such as `PromptTooLong`, or `EngineStopped`."""
        self.check_health()
        self.info.check(request)

    def check_health(self) -> None:
        """Raises `EngineStopped` unless it takes requests."""
        if self._is_forked:
            raise EngineStopped(
                "the model was loaded before this process was forked, and its engine thread is in the parent: "
                "load it in the child, or start the child with multiprocessing's 'spawn' method"
            )
        if self._stopped is not None:
            raise EngineStopped(self._stopped)

    def submit(self, request: Request, callback: Callback, account: RequestShare | None = None) -> Abort:
        """Starts `request`. `callback` gets its outputs on the engine's thread, so it must not block.

        The scheduler's fairness treats requests with the same `account` as one.
        """
        [abort] = self.submit_all([(request, callback, account or RequestShare())])
        return abort

    def submit_all(self, entries: Collection[tuple[Request, Callback, RequestShare]]) -> list[Abort]:
        """As `submit` for each entry, but all reach the scheduler before the same step, or none does."""
        for request, _, _ in entries:
            self.check(request)
        groups = [self._sequences(*entry) for entry in entries]
        sequences = [sequence for group in groups for sequence in group]
        aborts: list[Abort] = [partial(self._inbox.put, partial(self._abort, group)) for group in groups]
        with self._lock:
            self.check_health()
            self._open.update(sequences)
        self._inbox.put(partial(self._add, sequences))
        return aborts

    def generate(self, requests: Iterable[Request]) -> list[list[Output]]:
        """Runs `requests` together and waits. Returns each one's choices, joined; a failed one has `error` set."""
        requests = list(requests)
        parts: list[list[list[Output]]] = [[[] for _ in range(request.params.n)] for request in requests]
        finished = threading.Semaphore(0)

        def collect(choices: list[list[Output]], output: Output) -> None:
            choices[output.index].append(output)
            if output.finished:
                finished.release()

        share = RequestShare()
        entries = zip(requests, parts, strict=True)
        aborts = self.submit_all([(request, partial(collect, choices), share) for request, choices in entries])
        try:
            for _ in range(sum(map(len, parts))):
                finished.acquire()
        except BaseException:
            for abort in aborts:
                abort()
            raise
        return [[Output.join(outputs) for outputs in choices] for choices in parts]

    def shutdown(self) -> None:
        """Ends open requests with `EngineStopped`, and waits for the thread. In a forked child it does nothing."""
        if self._is_forked:
            return
        self._stop("the engine was shut down")
        if threading.current_thread() is not self._thread:
            self._thread.join()
        if self.ranks is not None:
            self.ranks.close()
        atexit.unregister(self.shutdown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()

    @property
    def _is_forked(self) -> bool:
        return os.getpid() != self._pid

    def _stop(self, reason: str) -> None:
        with self._lock:
            self._stopped = self._stopped or reason
        self._inbox.put(lambda: None)

    def _die(self, reason: str) -> None:
        self._stop(f"the engine died: {reason}")
        with suppress(InvalidStateError):
            self.lost.set_result(reason)

    def _sequences(self, request: Request, callback: Callback, share: RequestShare) -> list[Sequence]:
        sequences: list[Sequence] = []

        def send(output: Output) -> None:
            self._outbox.append((callback, sequences, output))

        seed = self._seeds.getrandbits(63) if request.params.seed is None else int(request.params.seed)
        room = self.max_model_len - len(request.prompt)
        stats = self._stats if request.record_stats else self._unreported_stats
        adapter = [None, *self.config.lora_modules].index(request.adapter)
        for index in range(request.params.n):
            own_seed = derive_seed(seed, index)
            sequences.append(Sequence(request, share, index, own_seed, self._tables, room, send, stats, adapter))
        return sequences

    # The rest runs on the engine's thread.

    def _run(self, build: Callable[[], EngineCore], ready: Future[EngineCore]) -> None:
        governor = ThreadGovernor(self._threads)
        with torch.no_grad():
            try:
                core = build()
            except BaseException as error:
                governor.close()
                ready.set_exception(error)
                return
        _return_freed_memory()
        ready.set_result(core)
        try:
            with torch.inference_mode(), closing(governor):
                self._serve(core, governor)
        except BaseException as error:
            logger.exception("the engine's thread died")
            self._die(str(error) if isinstance(error, EngineStopped) else repr(error))
        for sequence in list(self._open):
            sequence.fail(EngineStopped(self._stopped))
        self._hand_over()
        with suppress(RuntimeError):  # a device that has failed cannot even free memory
            core.runner.close()

    def _serve(self, core: EngineCore, governor: ThreadGovernor) -> None:
        while self._stopped is None:
            # Only the messages that are there now, so that a flood of them cannot hold up the step.
            for _ in range(self._inbox.qsize() if core.scheduler.has_work else 1):
                self._inbox.get()()
            if self._has_aborted:  # once for all of them, since it visits every running sequence
                self._has_aborted = False
                core.scheduler.retire()
            if core.scheduler.has_work:
                core.step()
                if self._is_on_cpu:
                    governor.adjust()
            else:  # the last requests were aborted
                self._hand_over()

    def _hand_over(self) -> None:
        self._stats.report()
        self._unreported_stats.report()
        outbox, self._outbox = self._outbox, []
        for callback, sequences, output in outbox:
            if not sequences:  # they were aborted
                continue
            if output.finished:
                self._open.discard(sequences[output.index])
            try:
                callback(output)
            except Exception as error:
                log_failure(logger, "a request is aborted, since its callback failed", error)
                self._abort(sequences)
        if outbox:
            self.after_outputs()

    def _add(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self._core.scheduler.add(sequence)

    def _abort(self, sequences: list[Sequence]) -> None:
        self._has_aborted = True
        for sequence in sequences:
            sequence.done = True
            self._open.discard(sequence)
        sequences.clear()  # each refers to this list, and the cycle would keep the callback's owner alive


def _return_freed_memory() -> None:
    """glibc would keep the temporaries of loading and packing, which can be half as large as the weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
