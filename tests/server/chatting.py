"""Builders of tools, and a strict reader of chat streams."""


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name, **({"parameters": parameters} if parameters else {})}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def optional(**properties):
    """As Pydantic writes fields that default to None."""
    return {"type": "object", "properties": {k: {"anyOf": [v, {"type": "null"}]} for k, v in properties.items()}}


def user(text):
    return [{"role": "user", "content": text}]


def answer(server, **fields):
    """The reasoning, content, calls and finish reason, which must be the same whether streamed or not."""
    choice = server.choice(**fields)
    message = choice["message"]
    calls = message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls) and all(call["type"] == "function" for call in calls)
    assert message.get("reasoning") == message.get("reasoning_content")
    whole = (
        message.get("reasoning", ""),
        message["content"] or "",
        [(call["function"]["name"], call["function"]["arguments"]) for call in calls],
        choice["finish_reason"],
    )
    assert _streamed([event["choices"][0] for event in server.events(**fields)]) == whole
    return whole


def _streamed(choices):
    deltas = [choice["delta"] for choice in choices]
    assert [delta.get("role") for delta in deltas] == ["assistant", *[None] * (len(deltas) - 1)]
    assert not any(choice["finish_reason"] for choice in choices[:-1])
    calls = []
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
        if piece["index"] == len(calls):
            assert piece["id"] and piece["type"] == "function"
            calls.append((piece["function"]["name"], ""))
        else:
            assert piece.keys() == {"index", "function"} and piece["function"].keys() == {"arguments"}
        calls[piece["index"]] = (calls[-1][0], calls[-1][1] + piece["function"]["arguments"])
    reasoning, content = ("".join(delta.get(name, "") for delta in deltas) for name in ("reasoning", "content"))
    return reasoning, content, calls, choices[-1]["finish_reason"]
