"""Runs a model on batches of token requests, guided and free.

The names here import no torch. `Engine` is in `engine.engine`, and `load_model` in `engine.loader`.
"""

from maskwright.engine.config import EngineConfig
from maskwright.engine.errors import EngineError, EngineStopped, GenerationError, InvalidParameter, PromptTooLong
from maskwright.engine.request import Logprob, OnLength, Output, ReplyWarning, Request, SamplingParams
from maskwright.engine.scheduling.fairness import RequestShare

Account = RequestShare  # the name that earlier releases exported

__all__ = [
    "Account",
    "EngineConfig",
    "EngineError",
    "EngineStopped",
    "GenerationError",
    "InvalidParameter",
    "Logprob",
    "OnLength",
    "Output",
    "PromptTooLong",
    "ReplyWarning",
    "Request",
    "RequestShare",
    "SamplingParams",
]
