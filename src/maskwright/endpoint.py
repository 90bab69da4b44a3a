"""Another server's address and key, as a user types them, and its errors."""

import json
from typing import Any

import httpx

from maskwright.reporting import encodable

ERROR_CHARS = 300


class Endpoint:
    """Raises `ValueError` for a URL or a key that cannot be used."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.base = _base_url(url)
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("the API key must be printable ASCII")
        self._key_header = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self.name = str(self.base.copy_with(username=None, password=None, query=None))
        """For messages: it holds no secret."""

    def client_options(self, timeout_s: float) -> dict[str, Any]:
        """For an httpx client. That follows no redirect, so the key and the request go nowhere else."""
        return {
            "base_url": self.base,
            "headers": {"Content-Type": "application/json"} | self._key_header,
            "timeout": timeout_s,
            "limits": httpx.Limits(max_keepalive_connections=0),  # uvicorn resets a connection that carried a 500
            "trust_env": self.base.host not in ("localhost", "127.0.0.1", "::1"),  # bypass proxies for loopback
        }


def error_message(payload: str) -> str:
    """Extracts a short message from an error body: nested JSON, flat JSON or plain text."""
    try:
        data = json.loads(payload)
        error = data.get("error") or data.get("detail") or data
        message = error["message"] if isinstance(error, dict) else error
        payload = (
            f"{error['code']}: {message}"
            if isinstance(error, dict) and isinstance(error.get("code"), str)
            else str(message)
        )
    except (ValueError, LookupError, AttributeError, RecursionError):
        pass
    return encodable(" ".join(payload.split())[:ERROR_CHARS])


def _base_url(url: str) -> httpx.URL:
    """Returns the API's base URL, given one with or without `/v1`, or that of either completions route."""
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL as error:
        raise ValueError(f"the URL is malformed: {error}") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("the URL must be like http://localhost:8000/v1")
    path = parsed.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return parsed.copy_with(path=f"{path or '/v1'}/")
