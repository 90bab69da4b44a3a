"""`Delta`s as a reply with a list of `choices`, whole or as the chunks of a stream."""

import codecs
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from maskwright.runtime import Delta, Usage
from maskwright.server.errors import ApiError
from maskwright.server.protocols.choices.body import ChoicesBody, StreamOptions
from maskwright.server.protocols.formatter import Json, finish_fields


class ChoicesFormatter:
    """`prompts` are each task's tokens. `usage` must have counted a delta by the time that it is formatted."""

    names_events: ClassVar[bool] = False
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: str, body: ChoicesBody, prompts: Sequence[Sequence[int]], usage: Usage) -> None:
        self._head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._body, self._prompts, self._usage = body, prompts, usage
        self._options = body.stream_options or StreamOptions()
        self._shows_tokens = body.wants_logprobs or body.return_token_ids or body.return_token_pieces
        self._started: set[int] = set()
        self._decoders: defaultdict[int, codecs.IncrementalDecoder]
        self._decoders = defaultdict(lambda: codecs.getincrementaldecoder("utf-8")("replace"))

    def whole(self, choices: Sequence[Delta]) -> Json:
        shown = [self._choice(choice) | self._whole_content(choice) for choice in map(self._visible, choices)]
        reply = {**self._head, "object": self.whole_object, "choices": shown, "usage": self._counts()}
        return self._with_prompts(reply)

    def start(self) -> Iterator[Json]:
        yield from ()

    def feed(self, delta: Delta) -> Iterator[Json]:
        """Nothing for a delta whose text is all held back, unless the client asked for tokens."""
        delta = self._visible(delta)
        has_text = delta.reasoning or delta.content or delta.tool_calls
        if has_text or delta.finish or (self._shows_tokens and delta.tokens):
            yield self._chunk(delta)

    def finish(self) -> Iterator[Json]:
        if self._options.include_usage:
            yield {**self._head, "object": self.chunk_object, "choices": [], "usage": self._counts()}

    def fail(self, error: ApiError) -> Iterator[Json]:
        yield error.body()

    def _visible(self, delta: Delta) -> Delta:
        if self._body.include_reasoning:
            return delta
        return replace(delta, tokens=tuple(token for token in delta.tokens if not token.is_reasoning))

    def _chunk(self, delta: Delta) -> Json:
        is_first = delta.index not in self._started
        self._started.add(delta.index)
        choice = self._choice(delta) | self._chunk_content(delta, is_first)
        chunk: Json = {**self._head, "object": self.chunk_object, "choices": [choice]}
        if self._options.include_usage:
            chunk["usage"] = self._counts() if self._options.continuous_usage_stats else None
        return self._with_prompts(chunk) if is_first else chunk

    def _choice(self, delta: Delta) -> Json:
        logprobs = self._logprobs(delta) if self._body.wants_logprobs else None
        choice: Json = {"index": delta.index, "logprobs": logprobs, "finish_reason": None}
        if self._body.return_token_ids:
            choice["token_ids"] = [token.id for token in delta.tokens]
        if self._body.return_token_pieces:
            decode = self._decoders[delta.index].decode  # a character belongs to the token that completes it
            choice["token_pieces"] = [
                {"text": decode(token.piece), "forced": token.forced, "reasoning": token.is_reasoning}
                for token in delta.tokens
            ]
        if (finish := delta.finish) is not None:
            choice |= {"finish_reason": finish.reason, "stop_reason": finish.stop_reason, **finish_fields(finish)}
        return choice

    def _with_prompts(self, reply: Json) -> Json:
        if self._body.return_token_ids:
            for choice in reply["choices"]:
                self._prompt_holder(reply, choice)["prompt_token_ids"] = self._prompts[choice["index"] // self._body.n]
        return reply

    def _counts(self) -> Json:
        usage = self._usage
        counts: Json = {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }
        if usage.reasoning_tokens is not None:
            counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
        return counts

    def _prompt_holder(self, reply: Json, choice: Json) -> Json:
        """Which of the two has `prompt_token_ids`."""
        raise NotImplementedError

    def _whole_content(self, choice: Delta) -> Json:
        raise NotImplementedError

    def _chunk_content(self, delta: Delta, is_first: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, delta: Delta) -> Json:
        raise NotImplementedError


def reasoning_fields(delta: Delta) -> Json:
    """Clients read one name or the other."""
    return dict.fromkeys(("reasoning", "reasoning_content"), delta.reasoning) if delta.reasoning else {}
