"""`Delta`s as a chat completion."""

from collections.abc import Iterator

from maskwright.runtime import Delta, ToolCall
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.choices.formatter import ChoicesFormatter, reasoning_fields
from maskwright.server.protocols.formatter import Json, logprob_entry


class ChatFormatter(ChoicesFormatter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    _body: ChatBody

    def feed(self, delta: Delta) -> Iterator[Json]:
        """Opens the choices in order: OpenAI's SDK keeps them in a list, and fails on a gap in the indices."""
        for chunk in super().feed(delta):
            for index in range(delta.index):
                if index not in self._started:
                    yield self._role_chunk(index)
            yield chunk

    def _role_chunk(self, index: int) -> Json:
        chunk = self._chunk(Delta(index))
        if self._body.tools:
            del chunk["choices"][0]["delta"]["content"]  # a choice that only calls tools has none
        return chunk

    def _prompt_holder(self, reply: Json, choice: Json) -> Json:
        return reply

    def _whole_content(self, choice: Delta) -> Json:
        message: Json = {"role": "assistant", "content": choice.content, "refusal": None, **reasoning_fields(choice)}
        if choice.tool_calls:
            message |= {"content": choice.content or None, "tool_calls": list(_calls(choice).values())}
        return {"message": message}

    def _chunk_content(self, delta: Delta, is_first: bool) -> Json:
        # Clients need the role in a choice's first delta, and would concatenate it if it came again.
        shown: Json = ({"role": "assistant"} if is_first else {}) | reasoning_fields(delta)
        ends_calls = delta.finish is not None and delta.finish.reason == "tool_calls"
        if delta.content or not (delta.reasoning or delta.tool_calls or ends_calls):
            shown["content"] = delta.content
        if calls := _calls(delta):
            shown["tool_calls"] = [{"index": index, **call} for index, call in calls.items()]
        return {"delta": shown}

    def _logprobs(self, delta: Delta) -> Json:
        return {"content": [logprob_entry(token.logprob) for token in delta.tokens if token.logprob], "refusal": None}


def _calls(delta: Delta) -> dict[int, Json]:
    """By index. In a stream, the last chunk has a piece for each call that has `fields`."""
    calls = {call.index: _call(call) for call in delta.tool_calls}
    for index, fields in enumerate(delta.finish.call_fields if delta.finish else ()):
        calls[index] = calls.get(index, {"function": {"arguments": ""}}) | {"fields": fields}
    return dict(sorted(calls.items()))


def _call(call: ToolCall) -> Json:
    if call.name is None:  # clients would concatenate a name that came again
        return {"function": {"arguments": call.arguments}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
