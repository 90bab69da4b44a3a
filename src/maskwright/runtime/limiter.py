"""Admission control: how large one request may be, and how many sequences may be queued in all."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from maskwright.engine import EngineError, InvalidParameter
from maskwright.runtime.prepared import PreparedTask

_BUSY_SEQS = 32
"""With more sequences than this, sending a chunk for each token may take longer than generating it."""


class QueueFull(EngineError):
    code = "server_busy"


@dataclass
class Limiter:
    """A server sets these limits. The library has none."""

    max_queued_seqs: float = inf
    """Sequences that are running or waiting, over all requests."""
    max_request_seqs: float = inf
    max_request_prompt_tokens: float = inf
    """Over a request's sequences, each of which has a copy of its prompt."""
    max_unread: float = inf
    """Logprobs, and a stream's deltas, that wait for one request's reader."""
    queued_seqs: int = field(default=0, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def check_size(self, tasks: Sequence[PreparedTask]) -> None:
        """Limits what a small body can ask for by multiplying prompts, `n` and scored options."""
        if sum(task.num_seqs for task in tasks) > (limit := self.max_request_seqs):
            message = f"with probabilities, prompts times n times one more than the options must be at most {limit}"
            raise InvalidParameter("prompt", message)
        if sum(task.num_seqs * len(task.unguided.prompt) for task in tasks) > (limit := self.max_request_prompt_tokens):
            message = f"the request's sequences would hold over {limit:,} prompt tokens: lower n, or split it"
            raise InvalidParameter("n", message)

    def check_queue(self, seqs: int) -> None:
        """Raises `QueueFull` unless `seqs` more fit. An empty queue takes any number, so every request can get in."""
        if (queued := self.queued_seqs) and queued + seqs > self.max_queued_seqs:
            raise QueueFull(f"{queued} sequences are running or waiting")

    def is_busy(self) -> bool:
        return self.queued_seqs > _BUSY_SEQS

    def reservation(self) -> "Reservation":
        return Reservation(self, self._lock)


class Reservation:
    """One request's room in the queue, by choice. It may be used from any thread, and released twice."""

    def __init__(self, limiter: Limiter, lock: threading.Lock) -> None:
        self._limiter, self._lock = limiter, lock
        self._seqs: dict[int, int] = {}

    def take(self, seqs_by_choice: dict[int, int]) -> None:
        """Checks the queue and takes the room in one step, so that a burst cannot pass the limit."""
        with self._lock:
            self._limiter.check_queue(seqs := sum(seqs_by_choice.values()))
            self._limiter.queued_seqs += seqs
            self._seqs = seqs_by_choice

    def release(self, choice: int) -> None:
        with self._lock:
            self._limiter.queued_seqs -= self._seqs.pop(choice, 0)

    def release_all(self) -> None:
        for choice in list(self._seqs):
            self.release(choice)
