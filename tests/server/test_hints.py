"""`hint="auto"`: what the model is told of the schema, and where."""

import pytest
from server.chatting import optional, record, tool, user

from maskwright.runtime.skeleton import MAX_VALUES, Skeleton

STRING = {"type": "string"}
TITLE = record(title={"type": "string", "description": "Its\n name"})
SHAPE = '{"title": <Its name>}'


def shown(server, **body):
    tokens = server.client.post("/tokenize", json=body).json()["tokens"]
    return server.runtime.vocabulary.decode(tokens).decode()


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (optional(age={"type": "integer"}), '{"age": <integer>}'),
        (record(tags={"type": "array", "items": STRING, "description": "Topics"}), '{"tags": [<Topics>]}'),
        (record(size={"enum": ["S", "M"], "description": "Fit"}), '{"size": <Fit: "S" or "M">}'),
        (record(day={"type": "string", "format": "date"}), '{"day": <YYYY-MM-DD>}'),
        ({**record(a={"$ref": "#/$defs/b"}), "$defs": {"b": TITLE}}, f'{{"a": {SHAPE}}}'),
        (record(child={"$ref": "#"}), '{"child": <...>}'),
        ({"anyOf": [TITLE, STRING]}, f"{SHAPE} or <string>"),
    ],
)
def test_a_skeleton_is_the_json_that_the_schema_stands_for(schema, text):
    assert Skeleton(schema).text == text


def test_a_skeleton_shows_neither_keyword_of_a_quote():
    quote = {"type": "string", "x-quote-from": ["Hi."], "x-quote-unit": "sentence"}
    assert Skeleton(record(quote=quote)).text == '{"quote": <text, copied word for word>}'


def test_a_huge_schema_has_a_short_skeleton():
    assert Skeleton(optional(**{f"k{n}": STRING for n in range(10_000)})).text.count("<") < MAX_VALUES


@pytest.mark.parametrize(
    "body",
    [
        {"guided_json": record(title=STRING)},
        {"guided_json": TITLE, "messages": user("The title is Its name.")},
        {"guided_json": TITLE, "guided_options": {"hint": False}},
        {"guided_json": TITLE, "tools": [tool("f")]},
        {"guided_json": record(title={"description": "z" * 400}), "messages": user("z " * 300)},
        {"guided_json": record(quote={"type": "string", "x-quote-from": ["Hi"]}, **TITLE["properties"])},
    ],
    ids=["nothing to say", "said already", "turned off", "tools", "no room", "mostly quotes"],
)
def test_there_is_none(server, body):
    assert "JSON format" not in shown(server, **{"messages": user("Hi"), **body})


def test_short_texts_share_the_hint_as_a_prefix(server):
    for system in ([], [{"role": "system", "content": "Be brief."}]):
        prompt = shown(server, messages=[*system, *user("Dune")], guided_json=TITLE)
        assert prompt.index(SHAPE) < prompt.index("Dune") and prompt.count("system") == len(system)


def test_schemas_share_a_long_text_as_a_prefix(server):
    text = "the lazy dog. " * 150
    assert f"The end.\n\nReply in this JSON format:\n{SHAPE}" in shown(
        server, messages=user(f"{text}\n\nThe end."), guided_json=TITLE
    )
    prompt = shown(server, messages=user(f"{text}\n\nWhat is it called?"), guided_json=TITLE)
    assert prompt.rindex("lazy dog") < prompt.index(SHAPE) < prompt.index("called?")


def test_a_raw_prompt_is_never_changed(server):
    assert shown(server, prompt="Dune", guided_json=TITLE) == "Dune"
