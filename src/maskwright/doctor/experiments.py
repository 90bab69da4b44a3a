"""What is asked of a server and what it answers, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Protocol

from maskwright.guided.protocol import Guide
from maskwright.runtime import Task

MOST_TOKENS = 2048
"""No experiment runs longer."""
UNNAMED_BACKEND = "default"
"""Stands for the backend of a server that does not tell which one it uses."""


class CannotDiagnose(ValueError):
    """The request cannot be put to the server at all, as when the address or the key is wrong."""


@dataclass(frozen=True)
class Case:
    """The request under examination: its body, and the task that the body stands for."""

    body: Mapping[str, Any]
    task: Task
    constraint_param: str = ""
    """The dotted path of the field that holds the constraint."""


class Kind(StrEnum):
    """What an experiment changes. The values label the rows of the table."""

    REPLAY = "as sent"
    AGAIN = "as sent, again"
    PROBE = "fixed probe"
    FREE = "greedy start, server's prompt"
    FREE_OWN = "greedy start, model's prompt"
    PLAIN = "plain transformers"
    OWN_TEMPLATE = "model's own template"
    AS_CHAT = "prompt as a user message"
    NO_STOP_STRINGS = "no stop strings"
    BACKEND = "backend swapped"
    BACKEND_ALONE = "backend swapped, its defaults"
    UNKNOWN_BACKEND = "made-up backend name"
    WHITESPACE = "whitespace bounded"
    MORE_TOKENS = "more tokens"
    FEWER_TOKENS = "fewer tokens"
    HINT = "prompt shows the constraint"
    BRIEF = "prompt asks for brevity"
    BOUNDED_SCHEMA = "schema bounded"
    NO_CONSTRAINT = "no constraint"
    PLAIN_SAMPLING = "greedy, no penalties"


MEASUREMENTS = (Kind.PROBE, Kind.FREE, Kind.FREE_OWN)
"""Short, greedy and unguided runs. They are compared with the reference, and are not meant to end."""


@dataclass(frozen=True)
class Experiment:
    """The request with one change."""

    kind: Kind
    task: Task
    change: str = ""
    """The change as an instruction, which is the fix if it cures."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Fields of other servers, which no task can express."""
    patience: int = MOST_TOKENS
    """After this many tokens the reply is abandoned. That leaves the request as it is, as a `max_tokens` would not."""
    has_room: bool = False
    """Whether it also has a larger budget, because it was cut without one."""

    @property
    def label(self) -> str:
        return f"{self.kind}, {Kind.MORE_TOKENS}" if self.has_room else self.kind.value


class Candidate(NamedTuple):
    """A token at one position. A remote server may give no id, or no logprob."""

    piece: bytes
    id: int | None = None
    logprob: float | None = None
    top: tuple["Candidate", ...] = ()
    """The likeliest tokens here before any mask, best first."""
    forced: bool = False


Ending = Literal["stop", "length", "abandoned", "error", "refused"]
"""`abandoned`: the doctor had seen enough. `refused`: the server would not take the request."""


@dataclass(frozen=True)
class Observation:
    ending: Ending
    text: str = ""
    tokens: tuple[Candidate, ...] = ()
    """Empty if the server does not tell them."""
    error: str = ""
    backend: str | None = None
    """The backend that the server says it used."""
    prompt_ids: tuple[int, ...] | None = None
    prompt_tokens: int | None = None
    reasoning_tokens: int = 0
    """How many of the first `tokens` are a think block, which no guide sees and which is not in `text`."""

    @property
    def failed(self) -> bool:
        return self.ending in ("error", "refused")


class Subject(Protocol):
    """The server under examination."""

    is_remote: bool
    backends: Sequence[str]
    """The names that a swap may try."""
    default_backend: str | None
    context: int | None
    stop_ids: frozenset[int] | None
    tolerance: float
    """The mean KL divergence from the reference, in nats, that its rounding can explain."""

    def sampling(self, task: Task) -> Mapping[str, Any]:
        """The task's sampling fields, with those of the server's defaults that are known."""

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        """Runs them together."""

    def guide(self, task: Task) -> Guide | None:
        """The guide that it uses for `task`, if that can be looked into."""
