"""The engine's thread, and its door for all the others."""

import atexit
import logging
import random
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

import torch
from transformers import PreTrainedModel

from maskwright.engine.checks import is_integer
from maskwright.engine.config import EngineConfig
from maskwright.engine.core import EngineCore
from maskwright.engine.errors import EngineStopped, InvalidParameter, PromptTooLong
from maskwright.engine.models.checkpoint import logits_width
from maskwright.engine.models.tensor_parallel import WorkerGroup
from maskwright.engine.request import Output, Request
from maskwright.engine.sampling.sampler import derive_seed
from maskwright.engine.scheduling.fairness import RequestShare
from maskwright.engine.sequences.sequence import Sequence
from maskwright.engine.sequences.token_tables import TokenTables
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
    `vocabulary.size` is `logits_width(model)`. `tokenizer` tells the engine the names of special
    tokens, and how free text starts. The other ranks of a split model end with the engine.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        vocabulary: Vocabulary,
        tokenizer: Any,
        config: EngineConfig | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        config = config or EngineConfig()
        ranks: WorkerGroup | None = getattr(model, "ranks", None)
        if vocabulary.size != (width := logits_width(model)):
            raise ValueError(f"the vocabulary has {vocabulary.size} tokens, but the model has {width} logits")
        self.config, self.dtype, self.ranks = config, model.dtype, ranks
        self.metrics = metrics or Metrics()
        self._tables = TokenTables(vocabulary, tokenizer)
        self._seeds = random.Random(config.seed)
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        # Under the lock, a sequence joins `_open` only while `_stopped` is None, so none is left unanswered.
        self._open: set[Sequence] = set()
        self._stopped: str | None = None
        ready: Future[EngineCore] = Future()
        build = partial(EngineCore, model, vocabulary, config, ranks, self.metrics)
        self._thread = threading.Thread(target=self._run, args=(build, ready), name="maskwright-engine", daemon=True)
        self._thread.start()
        self._core = ready.result()
        atexit.register(self.shutdown)  # a daemon thread that is inside torch at exit aborts the process
        if ranks is not None:
            ranks.lost.add_done_callback(lambda lost: self._stop(f"the engine died: {lost.result()}"))
        self.max_model_len = self._core.limits.max_model_len
        self.description = self._core.description
        """One line for the log: device, dtype, paged or plain path, context and KV size."""

    @property
    def healthy(self) -> bool:
        """Whether it takes requests."""
        return self._stopped is None

    @property
    def open_sequences(self) -> int:
        """Choices that are running or waiting."""
        return len(self._open)

    def check(self, request: Request) -> None:
        """Raises what `submit` would: `InvalidParameter`, such as `PromptTooLong`, or `EngineStopped`."""
        self._check_running()
        if len(request.prompt) >= self.max_model_len:
            raise PromptTooLong(len(request.prompt), self.max_model_len)
        self._check_tokens("prompt", request.prompt)
        self._check_tokens("logit_bias", request.params.logit_bias)
        self._check_tokens("stop_token_ids", request.params.stop_token_ids)

    def submit(self, request: Request, callback: Callback, account: RequestShare | None = None) -> Abort:
        """Starts `request`. `callback` gets its outputs on the engine's thread, so it must not block.

        Requests with one `account` count as one when the engine is shared out.
        """
        return self._submit([(request, callback)], account or RequestShare())

    def generate(self, requests: Iterable[Request]) -> list[list[Output]]:
        """Runs `requests` together and waits. Returns each one's choices, joined; a failed one has `error` set."""
        requests = list(requests)
        parts: list[list[list[Output]]] = [[[] for _ in range(request.params.n)] for request in requests]
        finished = threading.Semaphore(0)

        def collect(choices: list[list[Output]], output: Output) -> None:
            choices[output.index].append(output)
            if output.finished:
                finished.release()

        callbacks = [partial(collect, choices) for choices in parts]
        abort = self._submit(list(zip(requests, callbacks, strict=True)), RequestShare())
        try:
            for _ in range(sum(map(len, parts))):
                finished.acquire()
        except BaseException:
            abort()
            raise
        return [[Output.join(outputs) for outputs in choices] for choices in parts]

    def shutdown(self) -> None:
        """Ends open requests with `EngineStopped`, and waits for the thread."""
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

    def _stop(self, reason: str) -> None:
        with self._lock:
            self._stopped = self._stopped or reason
        self._inbox.put(lambda: None)

    def _check_running(self) -> None:
        if self._stopped is not None:
            raise EngineStopped(self._stopped)

    def _check_tokens(self, name: str, tokens: Collection[int]) -> None:
        size = self._tables.vocabulary.size
        for token in tokens:
            if not (is_integer(token) and 0 <= token < size):
                raise InvalidParameter(name, f"{name} holds {token!r}, but token ids run from 0 to {size - 1}")

    def _submit(self, entries: list[tuple[Request, Callback]], account: RequestShare) -> Abort:
        """Starts all the requests in one step, or none."""
        for request, _ in entries:
            self.check(request)
        sequences = [sequence for entry in entries for sequence in self._sequences(*entry, account)]
        with self._lock:
            self._check_running()
            self._open.update(sequences)
        self._inbox.put(partial(self._add, sequences))
        return partial(self._inbox.put, partial(self._abort, sequences))

    def _sequences(self, request: Request, callback: Callback, account: RequestShare) -> list[Sequence]:
        sequences: list[Sequence] = []

        def send(output: Output) -> None:
            if output.finished:
                self._open.discard(sequences[output.index])
            try:
                callback(output)
            except Exception as error:
                log_failure(logger, "a request is aborted, since its callback failed", error)
                self._drop(sequences)

        seed = self._seeds.getrandbits(63) if request.params.seed is None else int(request.params.seed)
        room = self.max_model_len - len(request.prompt)
        for index in range(request.params.n):
            own_seed = derive_seed(seed, index)
            sequences.append(Sequence(request, account, index, own_seed, self._tables, room, send, self.metrics))
        return sequences

    # The rest runs on the engine's thread.

    def _run(self, build: Callable[[], EngineCore], ready: Future[EngineCore]) -> None:
        with torch.no_grad():
            try:
                core = build()
            except BaseException as error:
                ready.set_exception(error)
                return
        ready.set_result(core)
        try:
            with torch.inference_mode():
                self._serve(core)
        except BaseException as error:
            logger.exception("the engine's thread died")
            self._stop(f"the engine died: {error!r}")
        for sequence in list(self._open):
            sequence.fail(EngineStopped(self._stopped))
        core.runner.close()

    def _serve(self, core: EngineCore) -> None:
        while self._stopped is None:
            # Only the messages that are there now, so that a flood of them cannot hold up the step.
            for _ in range(self._inbox.qsize() if core.scheduler.has_work else 1):
                self._inbox.get()()
            if core.scheduler.has_work:
                core.step()

    def _add(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self._core.scheduler.add(sequence)

    def _abort(self, sequences: list[Sequence]) -> None:
        self._drop(sequences)
        self._core.scheduler.retire()

    def _drop(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            sequence.done = True
            self._open.discard(sequence)
