"""Runs experiments on any OpenAI-compatible server over HTTP."""

from maskwright.doctor.remote.connection import TIMEOUT_S
from maskwright.doctor.remote.server import RemoteServer

__all__ = ["TIMEOUT_S", "RemoteServer"]
