"""Errors raised while rendering a prompt."""


class PromptError(ValueError):
    """Messages or text that cannot become a prompt. `param` is the field at fault."""

    code = "invalid_value"

    def __init__(self, message: str, param: str) -> None:
        super().__init__(message, param)
        self.param = param

    def __str__(self) -> str:
        return str(self.args[0])


class FarTooLong(PromptError):
    """A prefix of the prompt already exceeds the context length, so the rest was not tokenized."""

    code = "context_length_exceeded"
