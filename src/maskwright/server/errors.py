"""Maps every exception to an HTTP status and the error body of OpenAI or Anthropic."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from maskwright.engine import EngineError, EngineStopped, InvalidParameter
from maskwright.guided import ConstraintError
from maskwright.guided.backends.offload import CompilerBusy
from maskwright.guided.errors import CompilerUnavailable
from maskwright.reporting import log_failure
from maskwright.runtime.collector import ReaderTooSlow
from maskwright.runtime.limiter import QueueFull
from maskwright.templates import PromptError

logger = logging.getLogger(__name__)

_MAX_MESSAGE_CHARS = 2000  # a message may quote the request, which may be megabytes
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class ApiError(Exception):
    """An error as the client sees it. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None, code: str = "invalid_value", status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        """The error to send for `error`. An unexpected one is logged, and the client gets no details."""
        if isinstance(error, ApiError):
            return error
        if isinstance(error, InvalidParameter | PromptError):
            return cls(str(error), error.param, error.code)
        if isinstance(error, CompilerBusy | QueueFull):
            return cls.busy(str(error))
        if isinstance(error, CompilerUnavailable):
            return cls(str(error), code=error.code, status=503)
        if isinstance(error, ReaderTooSlow):
            return cls(str(error), code=error.code)
        if isinstance(error, EngineError):
            return cls(str(error), code=error.code, status=503 if isinstance(error, EngineStopped) else 500)
        log_failure(logger, "a request failed unexpectedly", error)
        return cls("the server failed unexpectedly; its log has the details", code="internal_error", status=500)

    @classmethod
    def bad_constraint(cls, error: ConstraintError, param: str) -> "ApiError":
        return cls(f"{param}: {error}", param, "invalid_constraint")

    @classmethod
    def unsupported(cls, param: str, advice: str = "") -> "ApiError":
        return cls(f"{param} is not supported" + (advice and f": {advice}"), param, "unsupported_parameter")

    @classmethod
    def no_such_model(cls, name: str, served: Iterable[str]) -> "ApiError":
        message = f"the model {name!r} is not served here; this route has: {', '.join(served)}"
        return cls(message, "model", "model_not_found", 404)

    @classmethod
    def busy(cls, reason: str) -> "ApiError":
        return cls(f"the server is busy: {reason}; try again soon", code="server_busy", status=429)

    def renamed(self, names: Mapping[str, str]) -> "ApiError":
        """The same error, with `names[field]` in place of a field at fault, or of a path into that field."""
        if self.param is None or (name := names.get(re.split(r"\W", self.param)[0])) is None:
            return self
        message = name + str(self).removeprefix(self.param) if str(self).startswith(self.param) else str(self)
        return ApiError(message, name, self.code, self.status)

    @property
    def headers(self) -> dict[str, str]:
        return {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}}.get(self.status, {})

    def body(self) -> dict[str, Any]:
        message, param = _shortened(str(self)), self.param and _shortened(self.param)
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": param, "code": self.code}}

    def anthropic_body(self) -> dict[str, Any]:
        detail = self.body()["error"]
        kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        return {"type": "error", "error": {**detail, "type": kind}}

    def event(self, sequence_number: int) -> dict[str, Any]:
        """For a stream of named events. The API defines a flat one, but the SDKs raise only on a nested one."""
        body = self.body()
        return {**body["error"], **body, "type": "error", "sequence_number": sequence_number}


def _shortened(text: str) -> str:
    half = _MAX_MESSAGE_CHARS // 2
    return text if len(text) <= _MAX_MESSAGE_CHARS else f"{text[:half]} ... {text[-half:]}"
