import socket

import pytest
from server.harness import serving
from support.models import MockModel


@pytest.fixture(scope="package")
def server(tokenizer):
    with serving(MockModel(len(tokenizer), context=8192), tokenizer) as server:
        yield server


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    """Points the clients at the server. With their tracing off, none may look up another host."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.setenv(name, server.api_url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    others, look_up = [], socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise OSError(f"a client asked for {host}")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert others == []
