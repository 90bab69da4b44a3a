"""Carries one request's outputs from the engine's thread to their reader, as vLLM's `RequestOutputCollector` does."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from maskwright.engine import EngineError, InvalidParameter, Output


class ReaderTooSlow(EngineError):
    code = "reader_too_slow"


class ReplyTooLarge(InvalidParameter):
    code = "reply_too_large"


class Source(NamedTuple):
    """The sequence that an output comes from."""

    choice: int
    option: int | None = None
    """Set if it scores this option for the choice."""


class OutputCollector:
    """A queue with one reader. It fails once more than `max_unread` logprobs and stream outputs wait in it.

    Only a stream's own choices come piece by piece. Other sequences come joined, at their end.
    While `is_busy`, a piece is merged with the choice's last if that is still unread, so that the server catches up.
    Logprobs that are not streamed stay in the reply, so they count as unread to the end.
    """

    def __init__(self, stream: bool, max_unread: float, is_busy: Callable[[], bool] = lambda: False) -> None:
        self._stream = stream
        self._max_unread = max_unread
        self._is_busy = is_busy
        self._lock = threading.Lock()
        self._ready: deque[tuple[Source, list[Output]]] = deque()
        self._newest: dict[Source, list[Output]] = {}
        self._unfinished: defaultdict[Source, list[Output]] = defaultdict(list)
        self._unread = 0
        self._wakeup: Future[None] | None = None

    @property
    def has_overflowed(self) -> bool:
        return self._unread > self._max_unread

    def put(self, source: Source, output: Output) -> EngineError | None:
        """Returns the reader's error if this is the output that overflows the queue."""
        with self._lock:
            if self.has_overflowed:
                return None
            self._unread += self._weight(source, output)
            if self.has_overflowed:
                self._ready.clear()
                self._newest.clear()
                self._unfinished.clear()
            elif self._stream and source.option is None:
                self._add(source, output)
            elif output.finished:
                self._add(source, Output.join([*self._unfinished.pop(source, ()), output]))
            else:
                self._unfinished[source].append(output)
                return None  # waking the reader for every token would take the GIL from the engine for nothing
            wakeup, self._wakeup = self._wakeup, None
            error = self._overflow_error() if self.has_overflowed else None
        if wakeup is not None:
            wakeup.set_result(None)
        return error

    def get(self) -> tuple[Source, Output] | Future[None]:
        """The next output, or else a future that is done when there is one."""
        with self._lock:
            if self.has_overflowed:
                raise self._overflow_error()
            if not self._ready:
                self._wakeup = Future()
                self._wakeup.set_running_or_notify_cancel()  # so that a reader that is cancelled cannot cancel it
                return self._wakeup
            source, outputs = self._ready.popleft()
            if self._newest[source] is outputs:
                del self._newest[source]
            self._unread -= sum(self._weight(source, output) for output in outputs) if self._stream else 0
        return source, Output.join(outputs)

    def _add(self, source: Source, output: Output) -> None:
        if source in self._newest and self._is_busy():
            self._newest[source].append(output)
        else:
            self._ready.append((source, [output]))
            self._newest[source] = self._ready[-1][1]

    def _weight(self, source: Source, output: Output) -> int:
        if source.option is not None:
            return 0
        if not (output.logprobs or output.prompt_logprobs):
            return self._stream
        return self._stream + sum(1 + len(logprob.top) for logprob in (*output.prompt_logprobs, *output.logprobs))

    def _overflow_error(self) -> EngineError:
        if self._stream:
            return ReaderTooSlow(f"over {self._max_unread:,} chunks and logprobs were waiting to be read")
        advice = "stream it, or lower n, max_tokens or the number of alternatives"
        return ReplyTooLarge("logprobs", f"the reply would hold over {self._max_unread:,} logprobs: {advice}")
