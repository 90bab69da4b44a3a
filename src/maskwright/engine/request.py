"""What goes into the engine, and what streams out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from maskwright.engine.checks import check_integer, check_number, check_option
from maskwright.engine.errors import EngineError, InvalidParameter
from maskwright.engine.revision.plan import RevisionPlan
from maskwright.guided.protocol import Guide

OnLength = Literal["close", "close_as_stop", "truncate"]
FinishReason = Literal["stop", "length"]

MAX_CHOICES = 128
MAX_LOGPROBS = 20
MAX_STOPS = 256
"""Stop strings, and also stop tokens."""
MAX_STOP_CHARS = 1024

GENERATION_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
"""The fields of `SamplingParams` whose defaults a generation config may set."""


@dataclass(frozen=True)
class SamplingParams:
    """How tokens are sampled and when a reply ends. A bad value raises `InvalidParameter`."""

    n: int = 1
    max_tokens: int | None = None
    """By default, all that the context has room for."""
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    """0 and -1 keep all tokens."""
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None
    """Reports each token's log-probability, and this many of the likeliest at its position."""
    stop: Sequence[str] = ()
    """One string may be given bare."""
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True

    def __post_init__(self) -> None:
        check_integer("n", self.n, 1, MAX_CHOICES)
        if self.max_tokens is not None:
            check_integer("max_tokens", self.max_tokens, 1)
        check_integer("min_tokens", self.min_tokens, 0, self.max_tokens)
        check_number("temperature", self.temperature, 0, 1e6)
        check_number("top_p", self.top_p, 0, 1)
        check_integer("top_k", self.top_k, -1)
        check_number("min_p", self.min_p, 0, 1)
        if self.seed is not None:
            check_integer("seed", self.seed, -(2**63), 2**64 - 1)
        check_number("presence_penalty", self.presence_penalty, -2, 2)
        check_number("frequency_penalty", self.frequency_penalty, -2, 2)
        check_number("repetition_penalty", self.repetition_penalty, 1e-6, 1e6)
        for name, kind in (("logit_bias", Mapping), ("stop", Collection), ("stop_token_ids", Collection)):
            if not isinstance(getattr(self, name), kind):
                raise InvalidParameter(name, f"{name} must be a {kind.__name__.lower()}, not {getattr(self, name)!r}")
        for bias in self.logit_bias.values():
            check_number("logit_bias", bias, -100, 100)
        if self.logprobs is not None:
            check_integer("logprobs", self.logprobs, 0, MAX_LOGPROBS)
        object.__setattr__(self, "stop", (self.stop,) if isinstance(self.stop, str) else tuple(self.stop))
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            raise InvalidParameter("stop", "stop must hold strings that are not empty")
        if max(map(len, self.stop), default=0) > MAX_STOP_CHARS:
            raise InvalidParameter("stop", f"a stop string may have at most {MAX_STOP_CHARS} characters")
        for name in ("stop", "stop_token_ids"):
            if len(getattr(self, name)) > MAX_STOPS:
                raise InvalidParameter(name, f"{name} may have at most {MAX_STOPS} entries")


@dataclass(frozen=True)
class Thinking:
    """What may precede the answer: free reasoning between `start` and `end`, then `header`. `Output.text` omits it."""

    start: Sequence[int] = ()
    """Empty if the reply may not open a block."""
    end: Sequence[int] = ()
    """Its first token closes the block, and the engine writes the others."""
    is_open: bool = False
    """Whether the prompt has opened the block. If not, the reply may, with its first tokens."""
    budget: int | None = None
    """The most tokens between the two."""
    end_text: bytes = b""
    """Set if `end` is ordinary text. Then the block closes once it holds all of this, in any tokens."""
    line_breaks: int = 2
    """How many newlines may follow `end`, where there is no `header`."""
    header: Sequence[int] = ()
    """Written before the answer, with or without reasoning."""
    reserved: frozenset[int] = frozenset()
    """Tokens that the answer may not hold."""


@dataclass(frozen=True)
class JsonReply:
    """Has the engine report its `Decision`s, from which the runtime tells how far to trust each value."""

    has_bounds: bool = False
    """Whether a bound may end a value. Then logits are also computed where jump-forward ends one."""
    revision: RevisionPlan | None = None
    """It takes effect only with jump-forward, and a matcher that can close."""


@dataclass(frozen=True, eq=False)
class PromptImage:
    """An image whose placeholder tokens are all in `prompt[start:end]`. Tile separators may lie between them."""

    start: int
    end: int
    inputs: Mapping[str, Any]
    """The tensors that the model's processor gives for this image alone, such as `pixel_values`."""
    digest: bytes
    """A cryptographic hash of `inputs`, for the prefix cache."""


@dataclass(frozen=True)
class Request:
    """A prompt, and how to answer it."""

    prompt: Sequence[int]
    params: SamplingParams = field(default_factory=SamplingParams)
    guide: Guide | None = None
    on_length: OnLength = "close"
    """Whether a guided reply is steered to a valid end as `max_tokens` nears, if its matcher supports that."""
    force_tokens: bool = True
    """Whether to use jump-forward decoding, if the matcher supports it."""
    continues_prompt: bool = False
    """True for a text completion: free text then keeps a first space that SentencePiece would drop."""
    cache_salt: str | None = None
    """Only requests with the same salt share pages of the prefix cache."""
    thinking: Thinking | None = None
    dictated: Sequence[int] = ()
    """An older name for `tokens_to_score`."""
    tokens_to_score: Sequence[int] = ()
    """If given, these are the whole output: nothing is sampled, and the engine only computes their logprobs."""
    record_stats: bool = True
    """Whether it counts in the metrics of requests, tokens and latency. Internal requests do not."""
    json: JsonReply | None = None
    """Set if the guided text is JSON or holds some."""
    images: Sequence[PromptImage] = ()
    """In the prompt's order."""
    adapter: str | None = None
    """The name of one of `EngineConfig.lora_modules`, or None for the base model."""
    end_of_turn: int | None = None
    """A token that counts as EOS in this request's answer, though the vocabulary has it as text."""
    prompt_logprobs: bool = False
    """Whether `params.logprobs` covers the prompt too. Then no part of it is taken from the prefix cache."""
    streamed: bool = True
    """If not, a choice that has no logprobs gives just one output, at its end."""

    def __post_init__(self) -> None:
        check_option("on_length", self.on_length, get_args(OnLength))
        if len(self.prompt) == 0:
            raise InvalidParameter("prompt", "the prompt has no tokens")


class ReplyWarning(NamedTuple):
    """A problem with a reply that did not fail it."""

    code: str
    message: str


class Logprob(NamedTuple):
    """A token's raw logprob: before masks, penalties and temperature."""

    token: int
    piece: bytes
    """The token's bytes, or a special token's name."""
    logprob: float
    top: tuple["Logprob", ...] = ()
    """The likeliest tokens at this position, best first."""


class Decision(NamedTuple):
    """A token of a JSON answer, and what the model made of it. Offsets are in the UTF-8 of the choice's text."""

    start: int
    end: int
    logprob: float
    """Raw, as in `Logprob`. 0 for a forced token."""
    wanted: bytes | None = None
    """The token that the model gave over half its probability, if the guide refused it."""
    is_budget: bool = False
    """Whether `wanted` was sampled and allowed, but left too few tokens to finish."""


@dataclass(frozen=True)
class Output:
    """What one choice gained since its last output. Each choice ends with one that is `finished`."""

    index: int
    """Which of the request's `n` choices this is."""
    text: str = ""
    token_ids: tuple[int, ...] = ()
    """These count as usage. A sampled EOS or stop token is among them."""
    forced: tuple[bool, ...] = ()
    """For each token, whether the guide forced it, so that it was not sampled."""
    logprobs: tuple[Logprob, ...] = ()
    """One for each token, if they were asked for."""
    finish_reason: FinishReason | None = None
    """This field and those below are set only in the last output."""
    stop_reason: str | int | None = None
    """The stop string or stop token that ended the reply."""
    complete: bool = False
    """Whether there is a guide and it accepts the whole text. False for a text that was cut."""
    closed_early: bool = False
    cached_tokens: int = 0
    """How many of the prompt's tokens came from the prefix cache."""
    warnings: tuple[ReplyWarning, ...] = ()
    probabilities: Mapping[str, float] | None = None
    """Always None from the engine: the runtime scores a choice constraint's options."""
    error: EngineError | None = None
    """Set in place of `finish_reason`."""
    decisions: tuple[Decision, ...] = ()
    """For a `JsonReply`: its sampled tokens, and the forced ones that overruled the model, in order."""
    prompt_logprobs: tuple[Logprob, ...] = ()
    """In a choice's first output, if they were asked for. The first token has none, and NaN in its place."""

    @property
    def finished(self) -> bool:
        return self.finish_reason is not None or self.error is not None

    @classmethod
    def join(cls, outputs: Sequence["Output"]) -> "Output":
        """One choice's outputs, in order, as one."""
        if len(outputs) == 1:
            return outputs[0]
        return replace(
            outputs[-1],
            text="".join(output.text for output in outputs),
            token_ids=tuple(token for output in outputs for token in output.token_ids),
            forced=tuple(forced for output in outputs for forced in output.forced),
            logprobs=tuple(logprob for output in outputs for logprob in output.logprobs),
            prompt_logprobs=outputs[0].prompt_logprobs,
        )
