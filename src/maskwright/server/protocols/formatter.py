"""What a protocol implements to turn `Delta`s into its JSON."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol

from maskwright.engine import Logprob
from maskwright.runtime import Delta, Finish
from maskwright.server.errors import ApiError

Json = dict[str, Any]

_LOWEST_LOGPROB = -9999.0  # what OpenAI sends for an impossible token, since JSON has no infinity


class Formatter(Protocol):
    """One request's reply: either `whole`, or the events of `start`, each `feed`, and `finish` or `fail`."""

    names_events: ClassVar[bool]
    """Whether each event has its `type` as its name. If not, `[DONE]` ends the stream."""

    def whole(self, choices: Sequence[Delta]) -> Json: ...
    def start(self) -> Iterable[Json]: ...
    def feed(self, delta: Delta) -> Iterable[Json]: ...
    def finish(self) -> Iterable[Json]: ...
    def fail(self, error: ApiError) -> Iterable[Json]: ...


def finish_fields(finish: Finish) -> Json:
    """Our own fields of a finished choice, which are the same in every protocol."""
    warnings = [warning._asdict() for warning in finish.warnings]
    shown: Json = {
        "diagnostics": {"backend": finish.backend, "closed_early": finish.closed_early, "warnings": warnings}
    }
    if finish.probabilities is not None:
        shown["probabilities"] = finish.probabilities
    return shown if finish.fields is None else shown | {"fields": finish.fields}


def as_object(arguments: str) -> Any:
    """The arguments of a call as data. Those of a call that was cut are empty."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def logprob_entry(token: Logprob) -> Json:
    """A token with its alternatives, as chat and Responses show it."""

    def entry(each: Logprob) -> Json:
        return {"token": token_text(each), "logprob": finite_logprob(each), "bytes": list(each.piece)}

    return entry(token) | {"top_logprobs": list(map(entry, token.top))}


def token_text(token: Logprob) -> str:
    return token.piece.decode(errors="backslashreplace")


def finite_logprob(token: Logprob) -> float:
    return max(token.logprob, _LOWEST_LOGPROB)
