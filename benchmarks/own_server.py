"""Starts a server on loopback for a benchmark."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import httpx
import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "/v1/chat/completions"
LOG = "server.log"


def own_server(model: str, *flags: str) -> AbstractAsyncContextManager[tuple[psutil.Process, httpx.AsyncClient]]:
    return running([sys.executable, "-m", "maskwright", "serve", model, "--uvicorn-log-level", "warning", *flags])


@asynccontextmanager
async def running(command: list[str]) -> AsyncIterator[tuple[psutil.Process, httpx.AsyncClient]]:
    """The server's process once it is up, and a client for it. `--port` is added to the command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with open(LOG, "wb") as log, subprocess.Popen([*command, "--port", port], stdout=log, stderr=log) as server:
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as http:
                while not await is_up(http):
                    if server.poll() is not None:
                        sys.exit(f"the server did not start: see {LOG}")
                    await asyncio.sleep(1)
                yield psutil.Process(server.pid), http
        finally:
            server.kill()


async def is_up(http: httpx.AsyncClient) -> bool:
    try:
        return (await http.get("/health")).is_success
    except httpx.TransportError:
        return False


def reply_of(response: httpx.Response) -> Any:
    if response.status_code != 200:
        raise ValueError(f"{response.status_code}: {response.text[:300]}")
    return response.json()


def conclude(checks: dict[str, bool]) -> None:
    """Prints each check, and exits with 1 if one failed."""
    for check, holds in checks.items():
        print("ok  " if holds else "FAIL", check)
    sys.exit(not all(checks.values()))
