"""All that the runtime knows of an engine. Nothing here needs the engine to be in this process."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from maskwright.engine.checks import is_integer
from maskwright.engine.config import EngineConfig
from maskwright.engine.errors import InvalidParameter, PromptTooLong
from maskwright.engine.request import Output, Request


class RequestId(NamedTuple):
    group: int
    """The scheduler's fairness treats the requests of one group as one."""
    number: int


OnOutput = Callable[[RequestId, Output], None]


@dataclass(frozen=True)
class EngineInfo:
    """What is fixed once an engine has started."""

    config: EngineConfig
    dtype: str
    max_model_len: int
    vocab_size: int
    description: str
    """One line for the log: device, dtype, model runner, context length and KV cache size."""
    image_refusal: str | None = "it has no vision tower"
    """Why the model takes no images, or None if it does."""
    is_quantized: bool = False
    """Whether its layers round more than `dtype` does."""

    def check(self, request: Request) -> None:
        """Raises `InvalidParameter`, such as `PromptTooLong`, if the model cannot run `request`."""
        if len(request.prompt) >= self.max_model_len:
            raise PromptTooLong(len(request.prompt), self.max_model_len)
        if request.adapter is not None and request.adapter not in self.config.lora_modules:
            known = ", ".join(self.config.lora_modules) or "none"
            raise InvalidParameter("adapter", f"there is no LoRA adapter {request.adapter!r}; loaded: {known}")
        if request.images and self.image_refusal:
            raise InvalidParameter("images", f"this model takes no images: {self.image_refusal}")
        self._check_tokens("prompt", request.prompt)
        self._check_tokens("logit_bias", request.params.logit_bias)
        self._check_tokens("stop_token_ids", request.params.stop_token_ids)

    def _check_tokens(self, name: str, tokens: Collection[int]) -> None:
        size = self.vocab_size
        for token in tokens:
            if not (is_integer(token) and 0 <= token < size):
                raise InvalidParameter(name, f"{name} holds {token!r}, but token ids run from 0 to {size - 1}")


class EngineClient(Protocol):
    """Every method may be called from any thread."""

    info: EngineInfo
    lost: Future[str]
    """Gets the reason if a process of the engine dies, after which a server must exit."""

    def submit(self, requests: Mapping[RequestId, Request], on_output: OnOutput) -> None:
        """Starts all of `requests`, or none. `on_output` runs on another thread, and must not block.

        The caller must `abort` each id in the end, whether or not its request has finished.
        """

    def abort(self, ids: Collection[RequestId]) -> None:
        """Frees the requests' sequences, and forgets the ids. Outputs that are on their way may still arrive."""

    def check_health(self) -> None:
        """Raises `EngineStopped` if the engine takes no requests."""

    def close(self) -> None:
        """Ends open requests with `EngineStopped`, and stops the engine."""
