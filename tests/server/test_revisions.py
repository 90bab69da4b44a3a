"""What the engine takes back or mends while a JSON reply is written. `answer` also checks that a stream agrees."""

import json

import pytest
from server.chatting import answer, named, optional, record, tool, user
from server.harness import call, codes_of, serving, text_of
from support.models import MockModel, answers

STRING = {"type": "string"}
NAMES = {"type": "array", "items": STRING}
PERSON = optional(name=STRING, destination=STRING, status=STRING)
EXTRACT = user("Extract the trip: Ada flies to Lisbon.")
GUESSING = ('{"name": "Ada", "status": "delayed"}', '{"name": "Ada", "destination": "Lisbon"}')


def content(server, schema, messages, **options):
    return answer(server, guided_json=schema, messages=messages, guided_options=options)[1]


def test_an_optional_key_may_follow_a_later_one(server):
    server.answers(text := '{"destination": "Lisbon", "name": "Ada"}', '{"destination": "Lisbon"}')
    assert content(server, PERSON, EXTRACT) == text
    assert "name" not in content(server, PERSON, EXTRACT, key_order="declared")


def test_required_arguments_come_in_any_order_but_required_keys_do_not(server):
    schema = record(reason=STRING, answer=STRING)
    server.answers(call("f", answer="yes", reason="no"))
    assert answer(server, tools=[tool("f", schema)], tool_choice=named("f"))[2][0][1].startswith('{"answer"')
    server.answers('{"answer": "yes", "reason": "no"}')
    assert content(server, schema, EXTRACT).startswith('{"reason"')


def test_a_guess_is_left_out_and_the_other_keys_are_still_offered(server):
    server.answers(*GUESSING, unsure=["delayed"])
    assert content(server, PERSON, EXTRACT) == GUESSING[1]
    choice = server.choice(guided_json=PERSON, messages=EXTRACT, logprobs=True, return_token_ids=True)
    [warning] = choice["diagnostics"]["warnings"]
    assert warning == {
        "code": "guess_omitted",
        "message": '/status was to be "delayed", and was left out: it is not in the prompt',
    }
    assert "".join(each["token"] for each in choice["logprobs"]["content"]) == GUESSING[1]
    assert server.runtime.vocabulary.decode(choice["token_ids"]).decode() == GUESSING[1]


@pytest.mark.parametrize(
    ("prompt", "options", "is_kept"),
    [
        ("Ada flies to Lisbon.", {}, False),  # the reply has copied a name
        ("Grace flies to Lisbon.", {}, True),
        ("Invent a trip for Ada to Lisbon.", {}, True),
        ("Is Ada on time in Lisbon?", {}, True),
        ("Is Ada on time in Lisbon? Use only what the text says.", {}, False),
        ("Extract the trip: Ada's flight to Lisbon is DELAYED.", {}, True),
        ("Extract the trip: Ada flies to Lisbon.", {"grounded": False}, True),
        ("Extract the trip: Ada flies to Lisbon.", {"hint": False}, True),
        ("Invent a trip for Ada to Lisbon.", {"grounded": True}, False),
    ],
)
def test_only_a_prompt_that_holds_the_material_grounds_the_reply(server, prompt, options, is_kept):
    server.answers(*GUESSING, unsure=["delayed"])
    assert ("delayed" in content(server, PERSON, user(prompt), **options)) == is_kept


@pytest.mark.parametrize(
    ("schema", "unsure"),
    [
        (PERSON, []),
        (record(name=STRING, status=STRING), ["delayed"]),
        (optional(name=STRING, status={"enum": ["delayed", "delivered"]}), ["delayed"]),
    ],
)
def test_a_sure_required_or_listed_value_stays(server, schema, unsure):
    server.answers(*GUESSING, unsure=unsure)
    assert content(server, schema, EXTRACT) == GUESSING[0]


def test_a_guess_for_a_required_key_becomes_null_if_it_may(server):
    server.answers(GUESSING[0], unsure=["delayed"])
    schema = record(name=STRING, status={"type": ["string", "null"]})
    assert content(server, schema, EXTRACT) == '{"name": "Ada", "status": null}'


@pytest.mark.parametrize(
    ("items", "schema", "kept"),
    [
        (["Ada", "Zoë", "Lisbon"], NAMES, ["Ada"]),
        (["Zoë"], NAMES, []),
        (["Ada", "Ada"], NAMES, ["Ada"]),
        (["Zoë"], NAMES | {"minItems": 1}, ["Zoë"]),
    ],
)
def test_a_list_ends_before_its_first_guess(server, items, schema, kept):
    server.answers(json.dumps({"items": items}, ensure_ascii=False), unsure=["Zoë", ', "Ada'])
    assert json.loads(content(server, record(items=schema), EXTRACT)) == {"items": kept}


def test_a_bare_link_gets_its_scheme_and_the_record_goes_on(server):
    text = '{"page": "https://ada.org/cv", "city": "Lisbon"}'
    server.answers(text.replace("https://", ""), text)
    schema = record(page={"type": "string", "format": "uri"}, city=STRING)
    assert content(server, schema, EXTRACT) == text
    assert codes_of(server.choice(guided_json=schema)) == []


def test_a_value_that_loops_leaves_room_for_the_fields_after_it(server):
    def script(tokens):
        written = server.runtime.vocabulary.decode(tokens).rpartition(b"assistant\n")[2]
        is_past = b', "city":' in written
        return city(tokens) if is_past else {server.runtime.vocabulary.tokens.index(b"z"): 20.0}

    server.says(', "city": "Lisbon"}')
    city, server.model.script = server.model.script, script
    for budget in ({"max_tokens": 120}, {}):
        choice = server.choice(guided_json=record(page=STRING, city=STRING), **budget)
        assert json.loads(text_of(choice))["city"] == "Lisbon"
        assert choice["finish_reason"] == "length" and {"repetition", "value_overruled"} == set(codes_of(choice))


def test_a_quotation_mark_from_the_prompt_is_escaped(server):
    text = json.dumps({"summary": 'Ada said "yes" today'})
    server.answers('{"summary": "Ada said "yes', '{"summary": "Ada said \\"yes" today', text)
    assert content(server, record(summary=STRING), user('Ada said "yes" today')) == text


@pytest.mark.parametrize(
    ("prompt", "count"),
    [("It costs 12,500,000.", 12_500_000), ("12 of them cost 12,500.", 12), ("It costs 512,500.", 12)],
)
def test_a_thousands_separator_does_not_end_a_number(server, prompt, count):
    server.answers('{"count": 12,500', f'{{"count": {count}, "done": true}}')
    schema = record(count={"type": "integer"}, done={"type": "boolean"})
    assert json.loads(content(server, schema, user(prompt)))["count"] == count


@pytest.mark.parametrize(("prompt", "total"), [("It costs 12,500.", 12_500), ("12 of them cost 12,500.", 12)])
def test_a_thousands_separator_does_not_end_the_last_number_either(server, prompt, total):
    server.answers('{"total": 12,500', text := f'{{"total": {total}}}')
    schema = record(total={"type": "number"})
    assert content(server, schema, user(prompt)) == text
    assert codes_of(server.choice(guided_json=schema, messages=user(prompt))) == []


@pytest.mark.parametrize(
    ("prompt", "wanted", "unsure", "kind", "total"),
    [
        ("Pay $1,864.50 now.", '"$', "5", "number", "1864.50"),
        ("Pay $1,864.50 now.", '"$', "5", "integer", "186450"),
        ("Pay $1,864.50 now.", '"$', "Z", "number", "186450"),
        ("Pay $1,864.50 now.", "186450", "5", "number", "186450"),
        ("Pay $1,864.50 on order 186450.", '"$', "5", "number", "186450"),
        ("Pay $1,864.5 million.", '"$', "5", "number", "186450"),
        ("Pay $1,864.70 now.", '"$', "5", "number", "186450"),
    ],
)
def test_a_number_that_the_model_wanted_as_a_string_keeps_its_point(server, prompt, wanted, unsure, kind, total):
    texts = (f'{{"total": {value}}}' for value in (wanted, "186450", "1864.50"))
    script = answers(vocabulary := server.runtime.vocabulary, *texts, unsure=[unsure])
    one = vocabulary.tokens.index(b"1")  # its second choice, where it wants a quotation mark
    server.model.script = lambda tokens: {one: 15.0} | script(tokens)
    assert content(server, record(total={"type": kind}), user(prompt)) == f'{{"total": {total}}}'


@pytest.mark.model
def test_a_blank_before_a_list_does_not_make_its_first_number_negative(real_tokenizer):
    with serving(MockModel(len(real_tokenizer)), real_tokenizer) as server:
        server.prefers("3", " ", "[-", " [", "[")
        schema = record(
            items={
                "type": "array",
                "items": {"type": "integer", "minimum": -9, "maximum": 9},
                "minItems": 1,
                "maxItems": 1,
            }
        )
        assert server.text(guided_json=schema) == '{"items": [3]}'


def test_digits_after_a_comma_go_on_with_the_number(server):
    server.answers('{"count": 7,5', '{"count": 7500,0', text := '{"count": 7500000, "done": true}')
    assert answer(server, response_format={"type": "json_object"})[1] == text


def test_digits_for_a_string_are_quoted_and_not_lost_to_null(server):
    server.answers('{"code": 75', text := '{"code": "75"}')
    assert content(server, record(code={"type": ["string", "null"]}), user("What is the code?")) == text
