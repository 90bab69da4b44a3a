"""The engine's outputs in OpenAI's shapes, whole or as the chunks of a stream."""

import codecs
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from maskwright.engine import Logprob, Output
from maskwright.guided import Vocabulary
from maskwright.runtime import Parts, PreparedTask, ToolCall
from maskwright.server.protocols.body import Body, StreamOptions

Json = dict[str, Any]

_LOWEST_LOGPROB = -9999.0  # what OpenAI sends for an impossible token, since JSON has no infinity


class Formatter:
    """One request's reply. Its jobs differ only in their prompts."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: str, jobs: Sequence[PreparedTask], body: Body, vocabulary: Vocabulary) -> None:
        self._head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._body = body
        self._options = body.stream_options or StreamOptions()
        self._vocabulary = vocabulary
        self._jobs = [job for job in jobs for _ in range(body.n)]  # one for each choice
        self._splitters = [job.splitter() for job in self._jobs]
        self._has_logprobs = jobs[0].unguided.params.logprobs is not None
        self._may_think = any(job.unguided.thinking for job in jobs)
        self._tokens = Counter(prompt=sum(len(job.unguided.prompt) for job in jobs))
        self._started: set[int] = set()
        self._offsets: Counter[int] = Counter()
        self._decoders: defaultdict[int, codecs.IncrementalDecoder]
        self._decoders = defaultdict(lambda: codecs.getincrementaldecoder("utf-8")("replace"))

    def whole(self, outputs: Sequence[Output]) -> Json:
        """The reply that is not streamed, from each choice's joined outputs."""
        choices = [self._choice(output, parts) | self._content(parts) for output, parts in map(self._split, outputs)]
        whole = {**self._head, "object": self.whole_object, "choices": choices, "usage": self._usage()}
        return self._with_prompts(whole)

    def chunks(self, output: Output) -> Iterator[Json]:
        """What to stream for `output`: nothing if it holds only text that is held back."""
        output, parts = self._split(output)
        shows_tokens = self._has_logprobs or self._body.return_token_ids or self._body.return_token_pieces
        if parts.reasoning or parts.content or parts.calls or output.finished or (shows_tokens and output.token_ids):
            is_first = output.index not in self._started
            self._started.add(output.index)
            chunk = self._chunk([self._choice(output, parts) | self._delta(parts, is_first)])
            if self._options.include_usage:
                chunk["usage"] = self._usage() if self._options.continuous_usage_stats else None
            yield self._with_prompts(chunk) if is_first else chunk

    def last_chunks(self) -> Iterator[Json]:
        if self._options.include_usage:
            yield self._chunk([]) | {"usage": self._usage()}

    def _split(self, output: Output) -> tuple[Output, Parts]:
        """Counts `output`, and returns what may be shown of its tokens, and its parts."""
        parts = self._splitters[output.index].feed(output)
        self._tokens.update(completion=len(output.token_ids), reasoning=parts.reasoning_tokens)
        if output.finished and output.index % self._body.n == 0:  # a prompt counts once
            self._tokens["cached"] += output.cached_tokens
        if self._body.include_reasoning:
            return output, parts
        shown = slice(parts.reasoning_tokens, None)
        tokens, forced, logprobs = output.token_ids[shown], output.forced[shown], output.logprobs[shown]
        return replace(output, token_ids=tokens, forced=forced, logprobs=logprobs), replace(parts, reasoning_tokens=0)

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": choices}

    def _choice(self, output: Output, parts: Parts) -> Json:
        logprobs = self._logprobs(output) if self._has_logprobs else None
        choice: Json = {"index": output.index, "logprobs": logprobs, "finish_reason": parts.finish_reason}
        if self._body.return_token_ids:
            choice["token_ids"] = output.token_ids
        if self._body.return_token_pieces:
            choice["token_pieces"] = list(self._token_pieces(output, parts.reasoning_tokens))
        if output.probabilities is not None:
            choice["probabilities"] = output.probabilities
        if output.finished:
            warnings = [warning._asdict() for warning in output.warnings]
            choice["stop_reason"] = output.stop_reason
            choice["diagnostics"] = {
                "backend": self._jobs[output.index].backend,
                "closed_early": output.closed_early,
                "warnings": warnings,
            }
        return choice

    def _token_pieces(self, output: Output, reasoning_tokens: int) -> Iterator[Json]:
        """A character belongs to the token that completes it."""
        for index, (token, forced) in enumerate(zip(output.token_ids, output.forced, strict=True)):
            text = self._decoders[output.index].decode(self._vocabulary.decode([token]))
            yield {"text": text, "forced": forced, "reasoning": index < reasoning_tokens}

    def _with_prompts(self, reply: Json) -> Json:
        if self._body.return_token_ids:
            for choice in reply["choices"]:
                self._holder_of_prompt(reply, choice)["prompt_token_ids"] = self._jobs[choice["index"]].unguided.prompt
        return reply

    def _usage(self) -> Json:
        prompt, completion = self._tokens["prompt"], self._tokens["completion"]
        usage: Json = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        usage["prompt_tokens_details"] = {"cached_tokens": self._tokens["cached"]}
        if self._may_think:
            usage["completion_tokens_details"] = {"reasoning_tokens": self._tokens["reasoning"]}
        return usage

    def _holder_of_prompt(self, reply: Json, choice: Json) -> Json:
        raise NotImplementedError

    def _content(self, parts: Parts) -> Json:
        raise NotImplementedError

    def _delta(self, parts: Parts, is_first: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, output: Output) -> Json:
        raise NotImplementedError


class ChatFormatter(Formatter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _holder_of_prompt(self, reply: Json, choice: Json) -> Json:
        return reply

    def _content(self, parts: Parts) -> Json:
        message: Json = {"role": "assistant", "content": parts.content, "refusal": None, **_reasoning(parts)}
        if parts.calls:
            message |= {"content": parts.content or None, "tool_calls": list(map(_call, parts.calls))}
        return {"message": message}

    def _delta(self, parts: Parts, is_first: bool) -> Json:
        # Clients need the role in a choice's first delta, and would concatenate it if it came again.
        delta: Json = ({"role": "assistant"} if is_first else {}) | _reasoning(parts)
        if parts.content or not (parts.reasoning or parts.calls or parts.finish_reason == "tool_calls"):
            delta["content"] = parts.content
        if parts.calls:
            delta["tool_calls"] = [{"index": call.index, **_call(call)} for call in parts.calls]
        return {"delta": delta}

    def _logprobs(self, output: Output) -> Json:
        def entry(token: Logprob) -> Json:
            return {"token": _name(token), "logprob": _value(token), "bytes": list(token.piece)}

        content = [entry(token) | {"top_logprobs": list(map(entry, token.top))} for token in output.logprobs]
        return {"content": content, "refusal": None}


class CompletionFormatter(Formatter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _holder_of_prompt(self, reply: Json, choice: Json) -> Json:
        return choice

    def _content(self, parts: Parts) -> Json:
        return {"text": parts.content, **_reasoning(parts)}

    def _delta(self, parts: Parts, is_first: bool) -> Json:
        return self._content(parts)

    def _logprobs(self, output: Output) -> Json:
        offsets = []
        for token in output.logprobs:
            offsets.append(self._offsets[output.index])
            # Offsets count characters, and a character belongs to the token that holds its first byte.
            self._offsets[output.index] += sum(byte & 0xC0 != 0x80 for byte in token.piece)
        return {
            "tokens": [_name(token) for token in output.logprobs],
            "token_logprobs": [_value(token) for token in output.logprobs],
            "top_logprobs": [{_name(top): _value(top) for top in (*token.top, token)} for token in output.logprobs],
            "text_offset": offsets,
        }


def _reasoning(parts: Parts) -> Json:
    """Clients read one name or the other."""
    return dict.fromkeys(("reasoning", "reasoning_content"), parts.reasoning) if parts.reasoning else {}


def _call(call: ToolCall) -> Json:
    if call.name is None:  # clients would concatenate a name that came again
        return {"function": {"arguments": call.arguments}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _name(token: Logprob) -> str:
    return token.piece.decode(errors="backslashreplace")


def _value(token: Logprob) -> float:
    return max(token.logprob, _LOWEST_LOGPROB)
