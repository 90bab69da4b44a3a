"""Parses streamed and unstreamed replies from OpenAI-compatible servers, allowing for their differences."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from maskwright.doctor.experiments import Candidate, Ending, Observation, ToolCall
from maskwright.doctor.remote.ollama import as_completion
from maskwright.endpoint import ERROR_CHARS, error_message
from maskwright.engine import ReplyWarning
from maskwright.reporting import encodable

_WARNING_CHARS = 600
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "repetition"), "length"),
}


@dataclass
class Reading:
    """Accumulates one reply."""

    text: str = ""
    tokens: list[Candidate] = field(default_factory=list)
    events: int = 0
    """The number of events that were not reasoning: about one per token."""
    reasoning_events: int = 0
    finish_reason: str | None = None
    error: str | None = None
    backend: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    calls: dict[tuple[int, str | None], ToolCall] = field(default_factory=dict)
    """By index and id, since some servers stream all calls with the same index."""
    warnings: tuple[ReplyWarning, ...] = ()

    def add(self, payload: str) -> None:
        """Adds a whole response body, or the data of one stream event."""
        try:
            data = json.loads(payload)
            if data.get("error") or data.get("object") == "error":
                self.error = error_message(payload)
                return
            data = as_completion(data) if "done" in data and "response" in data else data
            usage = data.get("usage") or {}
            if count := usage.get("prompt_tokens"):
                self.prompt_tokens, self.completion_tokens = int(count), int(usage.get("completion_tokens") or 0)
            for choice in data["choices"][:1]:
                self._add_choice(choice)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            self.error = f"the answer is not a completion: {' '.join(payload[:ERROR_CHARS].split())}"

    def reply(self, ending: Ending | None = None) -> Observation:
        ending = ending or _ENDINGS.get(self.finish_reason or "")
        error = self.error or ("" if ending else f"it ended with the finish_reason {json.dumps(self.finish_reason)}")
        ending = "error" if error or not ending else ending
        return Observation(
            ending,
            encodable(self.text),
            tuple(self.tokens),
            encodable(error),
            self.backend,
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.completion_tokens,
            warnings=self.warnings,
            calls=tuple(self.calls.values()),
            has_reasoning=self.reasoning_events > 0,
        )

    def _add_choice(self, choice: dict[str, Any]) -> None:
        message = choice.get("message") or choice.get("delta") or {}
        self.text += choice.get("text") or message.get("content") or ""
        for place, call in enumerate(message.get("tool_calls") or ()):
            self._add_call(call.get("index", place), call.get("id"), call.get("function") or {})
        is_reasoning = bool(message.get("reasoning") or message.get("reasoning_content"))
        self.reasoning_events += is_reasoning
        self.events += not is_reasoning
        self.tokens += _tokens(choice.get("logprobs") or {})
        diagnostics = choice.get("diagnostics") or {}
        if backend := diagnostics.get("backend"):
            self.backend = encodable(str(backend))
        for each in diagnostics.get("warnings") or ():
            self.warnings += (ReplyWarning(str(each["code"]), encodable(str(each["message"])[:_WARNING_CHARS])),)
        if reason := "length" if diagnostics.get("closed_early") else choice.get("finish_reason"):
            self.finish_reason = str(reason)

    def _add_call(self, index: int, id_: str | None, function: dict[str, Any]) -> None:
        """A piece without an id or a name continues the last call at its index."""
        open_calls = [key for key in self.calls if key[0] == index and not (id_ and function.get("name"))]
        key = open_calls[-1] if open_calls else (index, id_)
        name, arguments = self.calls.get(key, ("", ""))
        more = function.get("arguments") or ""
        more = encodable(more if isinstance(more, str) else json.dumps(more))
        self.calls[key] = ToolCall(name or encodable(function.get("name") or ""), arguments + more)
        self.text += more


def _tokens(logprobs: dict[str, Any]) -> Iterator[Candidate]:
    if "content" in logprobs:
        yield from map(_entry, logprobs["content"] or ())
        return
    names = logprobs.get("tokens") or ()
    tops = logprobs.get("top_logprobs") or [None] * len(names)
    for name, value, top in zip(names, logprobs.get("token_logprobs") or (), tops, strict=False):
        rivals = [{"token": rival, "logprob": logprob} for rival, logprob in (top or {}).items()]
        yield _entry({"token": name, "logprob": value, "top_logprobs": rivals})


def _entry(entry: dict[str, Any]) -> Candidate:
    piece = bytes(list(entry["bytes"])) if entry.get("bytes") else entry["token"].encode(errors="replace")
    logprob = None if entry.get("logprob") is None else float(entry["logprob"])
    top = sorted(map(_entry, entry.get("top_logprobs") or ()), key=lambda each: -_rank(each))
    return Candidate(piece, entry["id"] if type(entry.get("id")) is int else None, logprob, tuple(top))


def _rank(token: Candidate) -> float:
    return -math.inf if token.logprob is None else token.logprob
