"""HTTP to the server under diagnosis, with a limit on each reply's time and size."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import httpx

from maskwright.doctor.experiments import MOST_TOKENS, CannotDiagnose, Observation
from maskwright.doctor.remote.replies import Reading
from maskwright.doctor.symptoms import seen_enough
from maskwright.endpoint import Endpoint, error_message

TIMEOUT_S = 120.0

_LOOKUP_TIMEOUT_S = 10.0
_MOST_CHARS = 32 << 20
_MOST_REASONING_TOKENS = 4 * MOST_TOKENS
_STREAMS = ("text/event-stream", "application/x-ndjson")


class Answer(NamedTuple):
    status: int | None
    """None if the server fell silent."""
    reply: Observation


class Connection:
    """Routes are relative to the API's base, as in `models` or `../tokenize`."""

    def __init__(self, url: str, api_key: str | None, timeout_s: float) -> None:
        try:
            endpoint = Endpoint(url, api_key)
        except ValueError as error:
            raise CannotDiagnose(str(error)) from None
        self.name = endpoint.name
        self._timeout_s = timeout_s
        self._client = httpx.Client(**endpoint.client_options(timeout_s))

    def close(self) -> None:
        self._client.close()

    def look_up(self, route: str, *path: str, body: dict[str, Any] | None = None) -> Any:
        """The value at `path` in the route's JSON, or None if the server has no such route or value."""
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        timeout_s = min(self._timeout_s, _LOOKUP_TIMEOUT_S)
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError, RecursionError):
            with self._client.stream(method, route, content=content, timeout=timeout_s) as response:
                value = json.loads(self._body(response.raise_for_status()))
            for key in path:
                value = value[key]
            return value
        return None

    def check(self) -> None:
        """Raises `CannotDiagnose` if nothing listens at the URL."""
        try:
            with self._client.stream("GET", "models", timeout=min(self._timeout_s, _LOOKUP_TIMEOUT_S)):
                pass
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise CannotDiagnose(f"cannot reach {self.name}: {error}") from None
        except httpx.HTTPError:
            pass  # the experiments will show how it fails

    def generate(self, route: str, body: dict[str, Any], patience: int = MOST_TOKENS) -> Answer:
        reading = Reading()
        try:
            with self._client.stream("POST", route, content=json.dumps(body)) as response:
                if not response.is_success:
                    status = response.status_code
                    error = f"HTTP {status}: {error_message(self._body(response))}"
                    is_refusal = (400 <= status < 500 and status not in (408, 429)) or status == 501
                    return Answer(status, Observation("refused" if is_refusal else "error", error=error))
                if not response.headers.get("content-type", "").startswith(_STREAMS):
                    reading.add(self._body(response))
                elif self._watch(response, reading, patience):
                    return Answer(200, reading.reply("abandoned"))
        except httpx.TimeoutException:
            reading.error = f"no answer in {self._timeout_s:g} s"
            return Answer(None, reading.reply())
        except httpx.HTTPError as error:
            reading.error = f"the connection failed: {error}"
        return Answer(200, reading.reply())

    def _watch(self, response: httpx.Response, reading: Reading, patience: int) -> bool:
        """Reads server-sent events, or lines of JSON, into `reading`. Returns True if it aborted the stream early."""
        pending, deadline = "", time.monotonic() + self._timeout_s
        for piece in response.iter_text():
            # `iter_lines` would also split at U+2028, which may appear unescaped in a JSON string.
            *lines, pending = (pending + piece).split("\n")
            for line in lines:
                if line.startswith(("data:", "error:", "{")):
                    payload = line if line.startswith("{") else line.partition(":")[2].strip()
                    deadline = time.monotonic() + self._timeout_s
                    if payload == "[DONE]":
                        return False
                    reading.add(payload)
                    is_endless = reading.reasoning_events >= _MOST_REASONING_TOKENS
                    if not reading.finish_reason and (
                        is_endless or seen_enough(reading.text, reading.events, patience)
                    ):
                        return True
            if time.monotonic() > deadline or len(pending) > _MOST_CHARS:
                raise httpx.ReadTimeout("nothing but keep-alives")
        return False

    def _body(self, response: httpx.Response) -> str:
        return "".join(self._pieces(response))

    def _pieces(self, response: httpx.Response) -> Iterator[str]:
        """Yields the body's chunks, and raises `ReadTimeout` past a total time or size limit."""
        deadline, size = time.monotonic() + self._timeout_s, 0
        for piece in response.iter_text():
            size += len(piece)
            if time.monotonic() > deadline or size > _MOST_CHARS:
                raise httpx.ReadTimeout("the body does not end")
            yield piece
