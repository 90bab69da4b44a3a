"""Runs experiments on any OpenAI-compatible server over HTTP."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from typing import Any

import httpx

from maskwright.doctor.experiments import MEASUREMENTS, MOST_TOKENS, CannotDiagnose, Case, Experiment, Kind, Observation
from maskwright.doctor.remote_replies import Reading, error_message
from maskwright.doctor.remote_requests import TEXT, Call, call_for
from maskwright.doctor.symptoms import seen_enough
from maskwright.runtime import Task

TIMEOUT_S = 120.0

_AT_ONCE = 4
_UNWATCHED_TOKENS = 256
"""Requests with a larger `max_tokens` are streamed, so that the doctor can abort a runaway by disconnecting."""
_MOST_CHARS = 32 << 20
_WRONG_DOOR = (401, 403, 404, 405)
_OPTIONAL_GROUPS = (
    {"repetition_penalty"},
    {"json_schema"},
    {"stop_token_ids"},
    {"seed"},
    {"logprobs", "top_logprobs"},
    {"stream"},
)


class RemoteServer:
    """The server at `url`. Redirects are not followed, so the key and the request go nowhere else."""

    is_remote = True
    default_backend: str | None = None
    stop_ids: frozenset[int] | None = None

    def __init__(self, url: str, case: Case, api_key: str | None = None, timeout_s: float = TIMEOUT_S) -> None:
        base = _base_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise CannotDiagnose("the API key must be printable ASCII")
        self.backends: Sequence[str] = ("outlines", "lm-format-enforcer", "xgrammar", "guidance")
        self.tolerance = 1e-2  # the dtype is unknown; bfloat16 and 8-bit weights stay below 0.002 on SmolLM2
        self.context: int | None = None
        self.spell: Callable[[Sequence[int]], str] | None = None
        """Detokenizes a prompt, for a server that does not accept token ids."""
        self._case = case
        self._timeout_s = timeout_s
        self._client = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            timeout=timeout_s,
            trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),  # bypass proxies for loopback
        )
        self._name = str(base.copy_with(username=None, password=None, query=None))
        try:
            self._read_model_card()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._client.close()

    def sampling(self, task: Task) -> Mapping[str, Any]:
        return task.sampling

    def guide(self, task: Task) -> None:
        return None

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        with ThreadPool(_AT_ONCE) as pool:  # its threads are daemons, so Ctrl-C does not wait for a server that hangs
            return pool.map(self._run, experiments, chunksize=1)

    def _read_model_card(self) -> None:
        """Reads the model's name and context length from `/models`, if the server has that route."""
        try:
            response = self._client.get("models")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise CannotDiagnose(f"cannot reach {self._name}: {error}") from None
        except httpx.HTTPError:
            return
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            cards = response.json()["data"]
            card = next((card for card in cards if card["id"] == self._case.body.get("model")), cards[0])
            if not self._case.body.get("model"):
                self._case = replace(self._case, body={**self._case.body, "model": card["id"]})
            if card.get("owned_by") == "maskwright":
                self.backends = ("native", *self.backends)
            self.context = int(card["max_model_len"])

    def _run(self, experiment: Experiment) -> Observation:
        call = call_for(self._case, experiment, room=min(MOST_TOKENS, (self.context or 1024) // 2))
        budget = experiment.task.sampling.get("max_tokens")
        if not call.body.get("stream") and (budget is None or budget > _UNWATCHED_TOKENS):
            call.body.pop("stream", None)
            call.optional["stream"] = True
        status, reply = self._insist(call, experiment)
        if experiment.kind == Kind.REPLAY and (status in _WRONG_DOOR or 300 <= status < 400):
            advice = "give its key with --api-key" if status in (401, 403) else "check the URL and the model's name"
            raise CannotDiagnose(f"{self._name}{call.route} answers {reply.error}; {advice}")
        prompt = call.body.get("prompt")
        if call.route != TEXT or not isinstance(prompt, list):
            return reply
        is_misread = reply.prompt_tokens not in (None, len(prompt))
        if not reply.failed and not is_misread:
            return replace(reply, prompt_ids=tuple(prompt))
        if (status >= 400 or is_misread) and self.spell is not None and experiment.kind != Kind.REPLAY:
            return self._insist(call._replace(body={**call.body, "prompt": self.spell(prompt)}), experiment)[1]
        return reply

    def _insist(self, call: Call, experiment: Experiment) -> tuple[int, Observation]:
        """Posts `call`, dropping optional fields on each error: first those it names, then the least useful."""
        optional = call.optional
        while True:
            status, reply = self._post(call.route, call.body | optional, experiment)
            if status < 400 or status in _WRONG_DOOR or not optional:
                return status, reply
            present = [group for group in _OPTIONAL_GROUPS if group & optional.keys()]
            named = [group for group in present if any(name in reply.error for name in group)]
            dropped = (named or present or [set(optional)])[0]
            optional = {name: value for name, value in optional.items() if name not in dropped}

    def _post(self, route: str, body: dict[str, Any], experiment: Experiment) -> tuple[int, Observation]:
        reading = Reading()
        try:
            headers = {"Content-Type": "application/json"}
            with self._client.stream("POST", route, content=json.dumps(body), headers=headers) as response:
                if not response.is_success:
                    status = response.status_code
                    error = f"HTTP {status}: {error_message(''.join(self._pieces(response.iter_text())))}"
                    is_refusal = (400 <= status < 500 and status not in (408, 429)) or status == 501
                    return status, Observation("refused" if is_refusal else "error", error=error)
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    reading.add("".join(self._pieces(response.iter_text())))
                elif self._watch(response, reading, experiment.patience):
                    return 200, reading.reply("abandoned")
        except httpx.TimeoutException:
            reading.error = f"no answer in {self._timeout_s:g} s"
        except httpx.HTTPError as error:
            reading.error = f"the connection failed: {error}"
        if experiment.kind in MEASUREMENTS and reading.has_reasoning:
            return 200, Observation(
                "refused", error="the server takes the reply's reasoning apart, so it cannot be scored"
            )
        return 200, reading.reply()

    def _watch(self, response: httpx.Response, reading: Reading, patience: int) -> bool:
        """Reads server-sent events into `reading`. Returns True if it aborted the stream early."""
        pending, deadline = "", time.monotonic() + self._timeout_s
        for piece in response.iter_text():
            # `iter_lines` would also split at U+2028, which may appear unescaped in a JSON string.
            *lines, pending = (pending + piece).split("\n")
            for line in lines:
                if line.startswith(("data:", "error:")):
                    payload, deadline = line.partition(":")[2].strip(), time.monotonic() + self._timeout_s
                    if payload == "[DONE]":
                        return False
                    reading.add(payload)
                    if reading.finish_reason is None and seen_enough(reading.text, reading.events, patience):
                        return True
            if time.monotonic() > deadline or len(pending) > _MOST_CHARS:
                raise httpx.ReadTimeout("nothing but keep-alives")
        return False

    def _pieces(self, pieces: Iterator[str]) -> Iterator[str]:
        """Yields the body's chunks, and raises `ReadTimeout` past a total time or size limit."""
        deadline, size = time.monotonic() + self._timeout_s, 0
        for piece in pieces:
            size += len(piece)
            if time.monotonic() > deadline or size > _MOST_CHARS:
                raise httpx.ReadTimeout("the body does not end")
            yield piece


def _base_url(url: str) -> httpx.URL:
    """Returns the API's base URL, given one with or without `/v1`, or that of either completions route."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL as error:
        raise CannotDiagnose(f"the URL is malformed: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise CannotDiagnose("the URL must be like http://localhost:8000/v1")
    path = parsed.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return parsed.copy_with(path=f"{path or '/v1'}/")
