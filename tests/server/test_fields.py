"""`fields`, and the warnings about a valid record that may be wrong."""

import json

import pytest
from server.chatting import named, record, tool, user
from server.harness import call, codes_of, text_of

from maskwright.engine.request import Decision
from maskwright.runtime.fields import Document, assess

STRING = {"type": "string"}
FIELDS = {"guided_options": {"fields": True}}


def warning(choice):
    [found] = choice["diagnostics"]["warnings"]
    return found["code"], found["message"]


def test_each_scalar_has_a_field_and_a_doubt_lowers_only_its_own(server):
    text = '{"a/b": [{"n": 12}, {"n": 7}], "name": "Ada", "done": true, "reason": null, "items": []}'
    server.answers(text, unsure=["7"])
    rows = {"type": "array", "items": record(n={"type": "integer"})}
    schema = record(**{"a/b": rows}, name=STRING, done={"type": "boolean"}, reason={}, items={"type": "array"})
    request = {"guided_json": schema, "messages": user("Ada has 12, or 7?")}
    choice = server.choice(**request, **FIELDS)
    assert (text_of(choice), codes_of(choice)) == (text, [])
    wanted = {"/a~1b/0/n": 1, "/a~1b/1/n": 1 / 3, "/name": 1, "/done": 1, "/reason": 1}
    assert choice["fields"] == {
        place: {"probability": pytest.approx(chance, abs=0.01), "overruled": False} for place, chance in wanted.items()
    }
    *earlier, last = (event["choices"][0] for event in server.events(**request, **FIELDS))
    assert last["fields"] == choice["fields"] and not any("fields" in each for each in earlier)
    assert "fields" not in server.choice(**request)


def test_a_reply_that_is_not_json_has_none(server):
    assert server.choice(**FIELDS)["fields"] == server.choice(guided_regex="a", **FIELDS)["fields"] == {}


def test_a_quote_has_its_passage_and_offsets_in_characters(server):
    server.answers('{"quote": "the \\"lazy\\" dog"}')
    passages = ["the fox", 'Ünder the "lazy" dog.']
    choice = server.choice(guided_json=record(quote={"type": "string", "x-quote-from": passages}), **FIELDS)
    assert choice["fields"]["/quote"]["source"] == {"passage": 1, "start": 6, "end": 20}


def test_a_quote_of_whole_words_is_located_where_it_is_whole(server):
    server.answers('{"quote": "cat"}')
    quote = {"type": "string", "x-quote-from": ["cattle", "A bobcat, a cat."], "x-quote-unit": "word"}
    choice = server.choice(guided_json=record(quote={"anyOf": [quote, {"type": "null"}]}), **FIELDS)
    assert (choice["fields"]["/quote"]["source"], codes_of(choice)) == ({"passage": 1, "start": 12, "end": 15}, [])


def test_a_quote_that_had_to_finish_its_sentence_names_the_unit(server):
    server.answers('{"quote": "the fox"}')
    quote = {"type": "string", "x-quote-from": ["the fox ran", "the fox, too"], "x-quote-unit": "sentence"}
    assert warning(server.choice(guided_json=record(quote=quote)))[1].endswith("x-quote-unit overruled it")


def test_each_call_has_its_own_and_the_choice_has_the_first(server):
    server.answers(call("f", count=12) + "\n" + call("g", name="Ada"))
    tools = [tool("f", record(count={"type": "integer"})), tool("g", record(name=STRING))]
    choice = server.choice(tools=tools, **FIELDS)
    fields = [each["fields"] for each in choice["message"]["tool_calls"]]
    assert [list(each) for each in fields] == [["/count"], ["/name"]] and choice["fields"] == fields[0]
    last = server.events(tools=tools, **FIELDS)[-1]["choices"][0]
    assert [each["fields"] for each in last["delta"]["tool_calls"]] == fields


def test_a_response_has_them(server):
    server.answers('{"name": "Ada"}')
    text = {"format": {"type": "json_schema", "name": "a", "schema": record(name=STRING)}}
    reply = server.client.post("/v1/responses", json={"input": "Ada", "text": text, "temperature": 0, **FIELDS}).json()
    assert reply["fields"] == {"/name": {"probability": pytest.approx(1), "overruled": False}}


OVERRULED = [
    ({"type": "integer", "maximum": 100}, "250", "maximum", "250"),
    ({"type": "integer", "maximum": 9}, "47", "maximum", "47"),
    ({"type": "integer", "minimum": 0}, "-4", "minimum", "-"),
    ({"type": "integer"}, "2.5", "type", "2."),
    ({"type": "integer"}, "null", "type", None),
    ({"type": "string", "maxLength": 7}, '"Hello world"', "maxLength", '"Hello wo'),
    ({"type": "string", "maxLength": 5}, '"Hello world"', "maxLength", '"Hello wo'),
    ({"type": "string", "pattern": "^[0-9]{2}$"}, '"Ada"', "pattern", '"Ada'),
    ({"enum": ["delivered", "delayed"]}, '"cancelled"', "enum", '"can'),
]


@pytest.mark.parametrize("options", [{}, {"force_tokens": False}, {"whitespace": "bounded"}], ids=str)
@pytest.mark.parametrize(("schema", "wanted", "keyword", "shown"), OVERRULED, ids=str)
@pytest.mark.parametrize("is_last", [False, True])
def test_an_overruled_value_is_reported_without_an_option(server, options, schema, wanted, keyword, shown, is_last):
    server.answers(f'{{"count": {wanted}' + ("}" if is_last else ', "done": true}'))
    schema = record(count=schema) if is_last else record(count=schema, done={"const": True})
    choice = server.choice(guided_json=schema, guided_options=options)
    code, message = warning(choice)
    assert (choice["finish_reason"], code) == ("stop", "value_overruled")
    assert message.startswith("/count is ") and message.endswith(f": {keyword} overruled it")
    assert (shown or wanted) in message.partition("wanted")[2]
    fields = server.choice(guided_json=schema, guided_options=options | {"fields": True})["fields"]
    assert [place for place, field in fields.items() if field["overruled"]] == ["/count"]


@pytest.mark.parametrize(
    ("schema", "wanted"),
    [
        ({"type": "integer", "maximum": 100}, ["25"]),
        ({"type": "integer", "maximum": 100}, ["100"]),
        ({"type": "string", "maxLength": 5}, ['"Hello"']),
        ({"type": "string", "maxLength": 5}, ['"Hello."']),
        ({"type": "integer"}, ['"12"', "12"]),
        ({"enum": ["Delivered", "Late"]}, ['"delivered"', '"Delivered"']),
        ({"type": "array", "items": {"type": "integer"}}, ["[\n  12\n]", "[12]"]),
    ],
    ids=str,
)
def test_spelling_blanks_and_punctuation_do_not_count(server, schema, wanted):
    server.answers(*(f'{{"count": {each}}}' for each in wanted))
    assert codes_of(server.choice(guided_json=record(count=schema))) == []


@pytest.mark.parametrize(("rest", "codes"), [("", ["value_overruled"]), (" jumps over the lazy dog" * 2, [])])
def test_a_quote_that_goes_on_after_a_refusal_was_only_put_right(rest, codes):
    text = json.dumps({"quote": f"the red fox{rest}"}).encode()
    at = text.index(b" red")
    schema = record(quote={"type": "string", "x-quote-from": [f"the red fox{rest}"]})
    _, warnings = assess(Document(text, 0, schema, [Decision(at, at + 4, -3.0, b" brown")]))
    assert [each.code for each in warnings] == codes


def test_a_value_that_the_budget_cut_is_overruled(server):
    server.answers(json.dumps({"name": "Ada", "summary": "the quick brown fox jumps over the lazy dog"}))
    choice = server.choice(guided_json=record(name=STRING, summary=STRING), max_tokens=16, **FIELDS)
    assert warning(choice)[1].endswith("max_tokens overruled it")
    assert [field["overruled"] for field in choice["fields"].values()] == [False, True]


def test_an_overruled_argument_names_its_tool(server):
    server.answers(call("order", count=250))
    tools = [tool("order", record(count={"type": "integer", "maximum": 100}))]
    assert warning(server.choice(tools=tools, tool_choice=named("order")))[1].startswith("/count in the call of order")


def test_a_keyword_that_does_nothing_is_reported_in_a_schema_and_in_a_tool(server):
    server.answers("{}")
    schema = {"type": "object", "propertes": {"name": STRING}}
    assert warning(server.choice(guided_json=schema))[0] == "unknown_keyword"
    choice = server.choice(tools=[tool("f", schema)], max_tokens=4)
    assert warning(choice)[1].startswith("the parameters of 'f': \"propertes\" is not a keyword")


def test_a_doubtful_first_item_and_a_reused_mention_lower_the_probability(server):
    server.answers('{"items": ["one", "two"], "name": "Ada", "status": "Ada"}', unsure=["one"])
    schema = record(items={"type": "array", "items": STRING}, name=STRING, status=STRING)
    fields = server.choice(guided_json=schema, messages=user("Who is Ada?"), **FIELDS)["fields"]
    first, second, name, status = (field["probability"] for field in fields.values())
    assert first < 0.4 and [second, name, status] == pytest.approx([first**0.5, 0.3, 1])


def test_the_value_after_one_that_a_bound_ended_has_its_own_logits(server):
    server.answers(text := '{"count": 25, "status": "delayed"}')
    schema = record(count={"type": "integer", "maximum": 100}, status={"enum": ["delivered", "delayed"]})
    choice = server.choice(guided_json=schema)
    assert (text_of(choice), codes_of(choice)) == (text, [])
