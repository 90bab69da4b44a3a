"""The runtime's input, to which every protocol, library call and command translates its request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from maskwright.guided import Constraint
from maskwright.guided.composites import Tags
from maskwright.runtime.options import GuidedOptions
from maskwright.templates.image_parts import take_images
from maskwright.templates.image_tokens import ProcessedImage
from maskwright.templates.messages import Message
from maskwright.templates.tools import Tools

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Text:
    """A raw prompt for the model to continue: a string, or token ids that are used as they are."""

    content: str | Sequence[int]
    add_special_tokens: bool = True


@dataclass(frozen=True)
class Chat:
    """A conversation for the chat template. `variables` are passed to the template."""

    messages: Sequence[Message]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    variables: Mapping[str, Any] | None = None
    documents: Sequence[Mapping[str, str]] = ()
    images: Sequence[ProcessedImage] = ()
    """Set by `InputProcessor.read_images`, which takes them out of the messages."""


@dataclass(frozen=True)
class Reasoning:
    """How long a reasoning model may think. It means nothing to other models."""

    effort: Effort | None = None
    budget: int | None = None
    """In tokens. It overrides what `effort` stands for."""
    include: bool = True
    """Whether deltas carry the reasoning text."""


@dataclass(frozen=True)
class Task:
    """A prompt, with the constraint, sampling parameters and options for its reply."""

    prompt: Text | Chat
    constraint: Constraint | Tags | None = None
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `SamplingParams`. The model's generation config fills in those left out."""
    options: GuidedOptions = field(default_factory=GuidedOptions)
    backend: str | None = None
    cache_salt: str | None = None
    """Only requests with the same salt share cached prefixes."""
    tools: Tools | None = None
    """With a `constraint` too, the reply is either calls or a text that fits it."""
    reasoning: Reasoning = Reasoning()
    adapter: str | None = None
    """The name of a LoRA adapter, or None for the base model."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The tools that were offered and cannot be called, each with the reason."""
    echo: bool = False
    """Whether each choice's first delta has the prompt, with its logprobs if `sampling` asks for any."""

    @property
    def has_images(self) -> bool:
        return isinstance(self.prompt, Chat) and bool(self.prompt.images or take_images(self.prompt.messages)[1])

    @property
    def is_guided(self) -> bool:
        return self.constraint is not None or self.tools is not None

    @property
    def continues_prompt(self) -> bool:
        """Whether the reply continues the prompt's text, and does not start a new turn."""
        return not isinstance(self.prompt, Chat) or self.prompt.continue_final_message
