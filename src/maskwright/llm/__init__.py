"""Offline inference: a model in this process, with no server."""

from maskwright.llm.asynchronous import AsyncLLM
from maskwright.llm.blocking import LLM
from maskwright.llm.results import Piece, Result, ToolCall

__all__ = ["LLM", "AsyncLLM", "Piece", "Result", "ToolCall"]
