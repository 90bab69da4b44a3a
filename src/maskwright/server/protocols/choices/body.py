"""The fields that chat and text completions share, and Responses lacks."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from maskwright.runtime.task import Effort
from maskwright.server.errors import ApiError
from maskwright.server.protocols.body import Body
from maskwright.server.protocols.constraint_fields import ResponseFormat, Spelling
from maskwright.server.reading import LenientModel


class StreamOptions(LenientModel):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class ChoicesBody(Body):
    n: int = 1
    max_tokens: int | None = None
    max_completion_tokens: int | None = Field(None, ge=1)
    response_format: ResponseFormat | None = None
    reasoning_effort: Effort | None = None
    stream_options: StreamOptions | None = None
    return_token_ids: bool = False
    return_token_pieces: bool = False

    @property
    def wants_logprobs(self) -> bool:
        raise NotImplementedError

    def _refuse_unsupported(self) -> None:
        super()._refuse_unsupported()
        if self.stream_options and not self.stream:
            raise ApiError("stream_options needs stream: true", "stream_options")

    def _format_spellings(self) -> Iterable[Spelling]:
        return self.response_format.spellings() if self.response_format else ()

    def _reasoning_effort(self) -> Effort | None:
        return self.reasoning_effort

    def _sampling(self, is_guided: bool) -> dict[str, Any]:
        limit = {} if self.max_completion_tokens is None else {"max_tokens": self.max_completion_tokens}
        return super()._sampling(is_guided) | limit
