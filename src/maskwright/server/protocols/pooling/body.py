"""What the bodies of the pooling routes share."""

from typing import ClassVar

from pydantic import ConfigDict

from maskwright.pooling.request import PoolingOutput, PoolingRequest, PoolingTask
from maskwright.server.reading import StrictModel

MAX_TEXTS = 2048
"""In one request. It is OpenAI's limit, which its clients keep to."""


class PoolingBody(StrictModel):
    model_config = ConfigDict(extra="allow")

    pooling_task: ClassVar[PoolingTask]
    flag: ClassVar[str]
    """The one that gives the route its model."""

    model: str | None = None
    truncate_prompt_tokens: int | None = None

    def request(self) -> PoolingRequest:
        raise NotImplementedError

    def reply(self, model_name: str, output: PoolingOutput) -> bytes:
        """As JSON."""
        raise NotImplementedError


def usage(output: PoolingOutput) -> dict[str, int]:
    return {"prompt_tokens": output.num_tokens, "total_tokens": output.num_tokens}
