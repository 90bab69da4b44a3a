"""Checks the API key, the body's size and the number of open requests, before any work on a request."""

import asyncio
import hashlib
import hmac

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from maskwright.server.admission import Admission
from maskwright.server.errors import ApiError
from maskwright.server.transport import ErrorResponse

_BODY_TIMEOUT_S = 60.0
_BODIES_AT_ONCE = 32
"""All open requests together may hold this many times `max_body_bytes`."""


class AdmissionMiddleware:
    """Wraps an app. Only a GET outside `/v1`, which does no work, passes unchecked."""

    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app = app
        self._admission = admission
        self._keys = [_digest(key.encode()) for key in admission.api_keys]
        self._open_requests = 0
        self._open_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"] in ("GET", "HEAD") and "/v1" not in scope["path"]):
            return await self._app(scope, receive, send)
        body = bytearray()
        self._open_requests += 1
        try:
            self._check(Headers(scope=scope))
            await self._read(receive, body)
            await self._app(scope, _replaying(bytes(body), receive), send)
        except ApiError as refusal:
            await ErrorResponse(refusal)(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._open_requests -= 1
            self._open_bytes -= len(body)

    def _check(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        sent = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        digests = [_digest(each.strip().encode("latin-1")) for each in sent]
        if self._keys and not sum(hmac.compare_digest(given, key) for given in digests for key in self._keys):
            message = "send one of the server's keys as `Authorization: Bearer KEY` or `x-api-key: KEY`"
            raise ApiError(message, None, "invalid_api_key", 401)
        if (announced := headers.get("content-length", "")).isdecimal():
            self._check_size(int(announced))
        if self._open_requests > self._admission.max_open_requests:
            raise ApiError.busy(f"{self._admission.max_open_requests} requests are open")

    def _check_size(self, size: int) -> None:
        if size > (limit := self._admission.max_body_bytes):
            raise ApiError(f"the body is larger than the limit of {limit:,} bytes", None, "body_too_large", 413)

    async def _read(self, receive: Receive, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                while (message := await receive())["type"] == "http.request":
                    body += (piece := message.get("body", b""))
                    self._open_bytes += len(piece)
                    self._check_size(len(body))
                    # Small requests are exempt, so that a few large ones cannot block everyone.
                    if len(body) > 1 << 16 and self._open_bytes > _BODIES_AT_ONCE * self._admission.max_body_bytes:
                        raise ApiError.busy("many large requests are open")
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            raise ApiError(
                f"the body took more than {_BODY_TIMEOUT_S:g} s to arrive", None, "body_too_slow", 408
            ) from None
        raise ClientDisconnect


def _digest(key: bytes) -> bytes:
    """Digests have one length, so the time to compare them does not leak the key's length."""
    return hashlib.sha256(key).digest()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
