"""Data types for the doctor's experiments and their observed replies."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Protocol

from maskwright.doctor.advice import Advice
from maskwright.engine import ReplyWarning
from maskwright.guided.protocol import Guide
from maskwright.runtime import Task

MOST_TOKENS = 2048
"""The most tokens that any experiment generates."""
UNNAMED_BACKEND = "default"
"""The backend name used when a server does not report one."""


class CannotDiagnose(ValueError):
    """The request cannot be sent to the server at all, for example because the URL or the API key is wrong."""


@dataclass(frozen=True)
class Case:
    """The request to diagnose: its JSON body, and the `Task` parsed from it."""

    body: Mapping[str, Any]
    task: Task
    constraint_param: str = ""
    """The dotted path of the field that holds the constraint."""

    def among(self, adapters: Collection[str]) -> "Case":
        """The case on a server with these LoRA adapters, one of which the body may name as its model."""
        name = self.body.get("model")
        return replace(self, task=replace(self.task, adapter=name)) if name in adapters else self

    @property
    def beyond_reference(self) -> str | None:
        """A note for the evidence, if the reference cannot run the request and so must not judge its reply."""
        lacks = "takes no images" if self.task.has_images else "has no LoRA adapters" if self.task.adapter else None
        return lacks and f"The engine and the template were not checked: the reference {lacks}."


class Kind(StrEnum):
    """What an experiment changes. The values label the rows of the table."""

    REPLAY = "as sent"
    AGAIN = "as sent, again"
    PROBE = "fixed probe"
    CHAT_PROBE = "fixed chat, server's prompt"
    CHAT_PROBE_OWN = "fixed chat, model's prompt"
    ONE_TOKEN = "one-token prompt"
    FREE = "greedy start, server's prompt"
    FREE_OWN = "greedy start, model's prompt"
    COUNT = "prompt counted"
    REWORDED = "prompt counted, a few words changed"
    PROSE = "constraint on a prompt for prose"
    PLAIN = "plain transformers"
    OWN_TEMPLATE = "model's own template"
    PLAIN_TEMPLATE = "model's own template, plain transformers"
    AS_CHAT = "prompt as a user message"
    NO_STOP_STRINGS = "no stop strings"
    BACKEND = "backend swapped"
    BACKEND_ALONE = "backend swapped, its defaults"
    UNKNOWN_BACKEND = "made-up backend name"
    WHITESPACE = "whitespace bounded"
    OTHER_FIELD = "constraint sent as"
    STRICT_CALL = "strict call required"
    MORE_TOKENS = "more tokens"
    FEWER_TOKENS = "fewer tokens"
    HINT = "prompt shows the constraint"
    BRIEF = "prompt asks for brevity"
    BOUNDED_SCHEMA = "schema bounded"
    NO_CONSTRAINT = "no constraint"
    PLAIN_SAMPLING = "greedy, no penalties"


PROBES = (Kind.PROBE, Kind.CHAT_PROBE, Kind.CHAT_PROBE_OWN)
MEASUREMENTS = (*PROBES, Kind.ONE_TOKEN, Kind.FREE, Kind.FREE_OWN)
"""Short, greedy, unconstrained runs for comparison with the reference model. They need not reach EOS."""
RAW = (Kind.PROBE, Kind.CHAT_PROBE_OWN, Kind.ONE_TOKEN, Kind.FREE_OWN, Kind.OWN_TEMPLATE, Kind.AS_CHAT)
"""Their prompts must reach the model as they are."""
PROMPT_CHANGES = (Kind.HINT, Kind.BOUNDED_SCHEMA, Kind.BRIEF, Kind.NO_CONSTRAINT)
ON_REFERENCE = (Kind.PLAIN, Kind.PLAIN_TEMPLATE)
"""These run on the reference model, and not on the server."""


@dataclass(frozen=True)
class Experiment:
    """The request with one change."""

    kind: Kind
    task: Task
    change: str = ""
    """The change as an instruction to the user, reported as the fix if the reply is then healthy."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Extra body fields for other servers, which a `Task` cannot express."""
    patience: int = MOST_TOKENS
    """The doctor aborts the reply after this many tokens. Unlike `max_tokens`, this does not alter the request."""
    has_room: bool = False
    """Whether `max_tokens` was raised too, because the reply was truncated without that."""
    words_changed: int = 0

    @property
    def label(self) -> str:
        if self.kind == Kind.OTHER_FIELD:
            return f"{self.kind} {', '.join(self.fields)}"
        return f"{self.kind}, {Kind.MORE_TOKENS}" if self.has_room else self.kind.value


class Candidate(NamedTuple):
    """A token at one position. A remote server may give no id, or no logprob."""

    piece: bytes
    id: int | None = None
    logprob: float | None = None
    top: tuple["Candidate", ...] = ()
    """The top logprobs at this position before masking, best first."""
    forced: bool = False


class ToolCall(NamedTuple):
    name: str
    arguments: str


Ending = Literal["stop", "length", "abandoned", "error", "refused"]
"""`abandoned`: the doctor aborted the reply early. `refused`: the server rejected the request."""


@dataclass(frozen=True)
class Observation:
    ending: Ending
    text: str = ""
    tokens: tuple[Candidate, ...] = ()
    """Empty if the server does not report tokens."""
    error: str = ""
    backend: str | None = None
    """The backend that the server says it used."""
    prompt_ids: tuple[int, ...] | None = None
    prompt_tokens: int | None = None
    reasoning_tokens: int = 0
    """The number of leading `tokens` that are reasoning. They are unconstrained, and are not in `text`."""
    warnings: tuple[ReplyWarning, ...] = ()
    completion_tokens: int | None = None
    calls: tuple[ToolCall, ...] = ()
    """As a remote server parsed them. Their arguments are in `text` too."""
    has_reasoning: bool = False
    """Whether a remote server sent reasoning apart from the `text`."""

    @property
    def failed(self) -> bool:
        return self.ending in ("error", "refused")


class Subject(Protocol):
    """The server being diagnosed."""

    is_remote: bool
    backends: Sequence[str]
    """The backend names that experiments may try."""
    default_backend: str | None
    context: int | None
    stop_ids: frozenset[int] | None
    tolerance: float | None
    """The largest mean KL divergence from the reference model, in nats, that counts as rounding error. None if the
    precision of its weights has to be measured."""
    advice: Advice

    def sampling(self, task: Task) -> Mapping[str, Any]:
        """Returns the task's sampling parameters, merged with the server's defaults where those are known."""

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        """Runs the experiments concurrently, and returns their observations in order."""

    def render(self, experiment: Experiment) -> str | list[int] | None:
        """Returns the prompt that the server makes of a chat, if it tells that and its replies do not."""

    def guide(self, task: Task) -> Guide | None:
        """Returns the compiled guide for `task`, or None if there is none to inspect."""
