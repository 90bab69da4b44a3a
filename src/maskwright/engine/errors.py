"""Why a request is refused, or fails once it runs."""


class EngineError(Exception):
    """`code` names the kind of fault for programs; the message explains it to people."""

    code = "engine_error"


class InvalidParameter(EngineError, ValueError):
    """A value that the caller must change. `param` is the name of its field."""

    code = "invalid_value"

    def __init__(self, param: str, message: str) -> None:
        super().__init__(message)
        self.param = param


class PromptTooLong(InvalidParameter):
    """A prompt that leaves no room in the context for a reply."""

    code = "context_length_exceeded"

    def __init__(self, prompt_tokens: int, max_model_len: int) -> None:
        super().__init__(
            "prompt",
            f"the prompt has {prompt_tokens} tokens, which leaves no room for a reply "
            f"in the maximum context length of {max_model_len} tokens",
        )
        self.prompt_tokens = prompt_tokens
        self.max_model_len = max_model_len


class GenerationError(EngineError):
    """An error that ended one sequence, while the rest of the batch went on.

    `code` is `non_finite_logits`, `empty_mask`, `guide_failed`, `model_failed` or `failed_validation`.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class EngineStopped(EngineError):
    """The engine was shut down, or its thread died."""

    code = "engine_stopped"


class SelfCheckFailed(RuntimeError):
    """At start-up, the engine's logits were far from those of plain transformers."""
