"""Gets an image's bytes from its URL. Raises `ValueError` with a message for the client."""

import binascii
from base64 import b64decode
from collections.abc import Sequence
from time import monotonic

import httpx

MAX_FETCHED_BYTES = 32 << 20
FETCH_TIMEOUT_S = 10


def read_url(url: str, allowed_hosts: Sequence[str]) -> bytes:
    if url[:5].lower() == "data:":
        header, _, payload = url.partition(",")
        if not header.lower().endswith(";base64"):
            raise ValueError("a data: URL must be of the form data:image/png;base64,...")
        try:
            return b64decode(payload + "==", altchars=b"-_")
        except (binascii.Error, ValueError):
            raise ValueError("its base64 is damaged or cut short") from None
    try:
        address = httpx.URL(url)
        if address.scheme not in ("http", "https") or address.host not in map(str.lower, allowed_hosts):
            raise ValueError("send it as a base64 data: URL; others need their host in --allowed-media-domains")
        return _fetch(address)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ValueError(f"it could not be fetched: {type(error).__name__}") from None


def _fetch(address: httpx.URL) -> bytes:
    """Follows no redirect, which could lead to a host that is not allowed, and inflates no compressed body."""
    deadline, body = monotonic() + FETCH_TIMEOUT_S, bytearray()
    with httpx.stream("GET", address, headers={"Accept-Encoding": "identity"}, timeout=FETCH_TIMEOUT_S) as response:
        if response.status_code != httpx.codes.OK:
            raise ValueError(f"its host answered with the status {response.status_code}")
        for piece in response.iter_raw():
            body += piece
            if len(body) > MAX_FETCHED_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_FETCHED_BYTES >> 20} MiB")
            if monotonic() > deadline:
                raise ValueError(f"fetching it took longer than the limit of {FETCH_TIMEOUT_S} s")
    return bytes(body)
