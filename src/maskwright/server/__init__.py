"""The OpenAI-compatible HTTP API."""

from maskwright.server.app import create_app

__all__ = ["create_app"]
