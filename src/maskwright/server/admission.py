"""Admission settings: API keys, and limits on requests and connections."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_QUEUED_SEQUENCES = 4096
"""The default. It is twice one request's maximum, so that no request can fill the queue alone."""

KEEP_ALIVE_TIMEOUT_S = 120
"""The default for idle connections. Proxies reuse theirs for 60-90 s, and answer 502 if the server closes first."""


@dataclass(frozen=True)
class Admission:
    api_keys: Sequence[str] = ()
    max_body_bytes: int = 8 << 20
    max_open_requests: int = 1024
