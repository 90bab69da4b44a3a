"""Sends requests to another OpenAI-compatible server, and tries again when it is busy or restarting."""

import asyncio
import random
from contextlib import suppress

import httpx
from pydantic_core import from_json

from maskwright.cli.errors import CommandError
from maskwright.cli.jobs.answers import Answer
from maskwright.endpoint import Endpoint

_FIRST_DELAY_S, _LONGEST_DELAY_S = 1.0, 60.0
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)
_MOST_GIVEN_UP = 8
"""After this many requests in a row have used up their retries, the fault is the server's and not theirs."""


class RemoteServer:
    def __init__(self, endpoint: Endpoint, width: int, timeout_s: float, max_retries: int) -> None:
        self.width = width
        """How many requests to keep open."""
        self._name, self._max_retries = endpoint.name, max_retries
        self._client = httpx.AsyncClient(**endpoint.client_options(timeout_s))
        self._given_up = 0
        self._was_reached = False

    async def send(self, route: str, body: bytes | None = None) -> Answer:
        """A POST, or a GET if there is no `body`. Raises `CommandError` if no request can succeed."""
        for attempt in range(self._max_retries + 1):
            response = await self._send_once(route, body, is_last=attempt == self._max_retries)
            if response.status_code in (401, 403):
                raise CommandError(f"{self._name} answers HTTP {response.status_code}: give a valid --api-key")
            if response.status_code not in _PASSING_FAULTS:
                self._given_up = 0
                return _answer(response)
            if attempt < self._max_retries:
                await asyncio.sleep(_delay_s(response, attempt))
        self._given_up += 1
        if self._given_up >= _MOST_GIVEN_UP:
            raise self._stop(f"it fails every request, with HTTP {response.status_code}: {response.text[:200]}")
        return _answer(response)

    async def _send_once(self, route: str, body: bytes | None, is_last: bool) -> httpx.Response:
        """A broken exchange is reported as a gateway would report it."""
        url = route.removeprefix("/v1/") if route.startswith("/v1/") else f"..{route}"
        try:
            response = await self._client.request("GET" if body is None else "POST", url, content=body)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if not self._was_reached:
                raise CommandError(f"cannot reach {self._name}: {error}", status=1) from None
            if is_last:
                raise self._stop(f"it cannot be reached: {error}") from None
            return httpx.Response(502)
        except httpx.TimeoutException:
            return httpx.Response(504, text=f"no answer in {self._client.timeout.read:g} s (--timeout)")
        except httpx.HTTPError as error:
            return httpx.Response(502, text=f"the connection failed: {error}")
        self._was_reached = True
        return response

    def _stop(self, reason: str) -> CommandError:
        return CommandError(f"gave up on {self._name}, since {reason}. The same command resumes the run", status=1)


def _delay_s(response: httpx.Response, attempt: int) -> float:
    """Exponential backoff with jitter, and no sooner than the server asks."""
    asked = response.headers.get("Retry-After", "")
    backoff = _FIRST_DELAY_S * 2 ** min(attempt, 10) * random.uniform(0.75, 1.25)
    return min(max(backoff, int(asked) if asked.isdecimal() else 0), _LONGEST_DELAY_S)


def _answer(response: httpx.Response) -> Answer:
    with suppress(ValueError):
        if isinstance(body := from_json(response.content), dict):
            return Answer(response.status_code, body)
    return Answer(response.status_code, {"error": {"message": response.text or response.reason_phrase}})
