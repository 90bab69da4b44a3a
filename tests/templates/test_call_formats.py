"""In every format that is learned from a template, what the guide allows parses back, however the stream is cut."""

import json
import random
from functools import cache
from itertools import pairwise

import jsonschema
import pytest
from support.chat_models import family_tokenizer
from support.guides import accepts, compile_guide, random_text

from maskwright.guided import ConstraintError, JsonSchema
from maskwright.guided.composites import Calls
from maskwright.guided.validation import check
from maskwright.templates import PromptRenderer

TAGGED = ["coder", "glm", "typed", "cdata", "pythonic", "gemma4", "nested"]
FAMILIES = ["qwen", "llama", "mistral", "devstral", "numbered", "harmony", *TAGGED]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
VALUES = [
    STRING,
    {},
    {"type": "string", "minLength": 2, "maxLength": 3},
    {"type": "string", "pattern": r"^(?!b)[a-c<\n]+(?![0-9])"},
    {"enum": ["7", "null", "", 8]},
    {"anyOf": [STRING, {"type": "null"}]},
    {"anyOf": [{"type": "string", "pattern": "^[0-9]{1,2}$"}, {"type": "integer", "minimum": 50}]},
    {"type": ["string", "array", "object", "boolean"]},
    {"type": "number", "maximum": 3},
    {
        "type": "array",
        "items": {"type": ["string", "integer"], "pattern": "^[ab]$"},
        "uniqueItems": True,
        "minItems": 2,
    },
    {"type": "object", "properties": {"a b": {"$ref": "#"}}, "additionalProperties": STRING},
]
ROOTS = [
    {"additionalProperties": {"type": ["string", "integer"]}, "minProperties": 1},
    {"anyOf": [{"properties": {"a": STRING}, "required": ["a"]}, {"properties": {"a": INTEGER}, "minProperties": 2}]},
    {"properties": {}},
]


@cache
def syntax_of(family):
    turn = PromptRenderer(family_tokenizer(family)).turn
    assert turn.has_own_calls, turn.fault
    return turn.calls


def calls_of(family, must_call=True, **schemas):
    tools = {name: JsonSchema({**schema, "type": "object"}, key_order="any") for name, schema in schemas.items()}
    return Calls(syntax_of(family), tools, 3, must_call)


def parsed(calls, chunks):
    reader, found = calls.reader(), {}
    for index, chunk in enumerate(chunks):
        for piece in reader.read(chunk, final=index == len(chunks) - 1):
            name, text = found.get(piece.call, (piece.name, ""))
            found[piece.call] = name, text + piece.text
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_any_guided_call_is_valid_and_parses_the_same_in_any_chunks(family):
    rng = random.Random(0)
    schemas = [
        *ROOTS,
        *({"properties": {"a": value, "ab": rng.choice(VALUES)}, "minProperties": 1} for value in VALUES),
    ]
    for schema in schemas:
        calls = calls_of(family, get=schema, get_all=rng.choice(schemas))
        guide = compile_guide(calls)
        for _ in range(6):
            text = random_text(guide, rng, budget=250)
            whole = parsed(calls, [text])
            cuts = [0, *sorted(rng.choices(range(len(text)), k=len(text) // 2)), len(text)]
            assert parsed(calls, [text[start:end] for start, end in pairwise(cuts)]) == whole == parsed(calls, text)
            check(calls, text)
            assert 0 in whole
            for name, arguments in whole.values():
                jsonschema.validate(json.loads(arguments), calls.tools[name].schema)


@pytest.mark.parametrize("family", FAMILIES)
def test_arguments_come_back_as_they_were_written(family):
    rng = random.Random(1)
    bits = ["7", "null", "True", '"', "\\", "\n", " ", "<", "]", "{", ",", "é", "'"]
    calls = calls_of(family, f={"properties": {"s": STRING, "n": INTEGER, "l": {"type": "array"}, "o": {}}})
    guide = compile_guide(calls)
    for _ in range(40):
        one, other = ("".join(rng.choices(bits, k=rng.randrange(5))) for _ in range(2))
        arguments = {"s": one, "n": -7, "l": [other, {"k": None}, [], {}], "o": rng.choice(["007", 7.5, False, None])}
        text = calls.syntax.write([("f", arguments)])
        assert accepts(guide, text), text
        assert json.loads(parsed(calls, text)[0][1]) == arguments


@pytest.mark.parametrize("family", FAMILIES)
def test_the_guide_takes_the_calls_that_the_template_writes(family):
    tokenizer, arguments = family_tokenizer(family), {"a": "x <y>", "b": [1], "c": True, "d": None}
    calls = calls_of(family, must_call=False, f={"additionalProperties": True}, g={"properties": {}})
    made = [("f", arguments), ("g", {})][: 1 + bool(calls.syntax.next_head)]
    message = {"role": "assistant", "content": "", "tool_calls": []}
    message["tool_calls"] += ({"id": "a23456789", "function": {"name": name, "arguments": each}} for name, each in made)
    text = tokenizer.apply_chat_template([message], tokenize=False).replace(', "id": "a23456789"', "")
    text = text.removeprefix("<|im_start|>assistant").strip("\n")
    for stop in ("<|im_end|>", "<|call|>", "<|result>"):
        text = text.removesuffix(stop)
    assert accepts(compile_guide(calls), text)
    assert [(name, json.loads(each)) for name, each in parsed(calls, text).values()] == made


def test_a_constant_that_a_raw_string_cannot_hold_is_refused():
    schema = {"properties": {"a": {"const": "x</value>"}}, "required": ["a"]}
    with pytest.raises(ConstraintError, match=r"'f'.*holds '</value>'.*/properties/a"):
        compile_guide(calls_of("glm", f=schema))


@pytest.mark.parametrize(
    ("change", "fault"),
    [(("{{ v }}", "{{ v | e }}"), "a call that the template wrote"), (("</value>", "</{{ k }}>"), "closed by its key")],
)
def test_a_format_that_fails_the_round_trip_gives_way_to_hermes(change, fault):
    tokenizer = family_tokenizer("glm")
    turn = PromptRenderer(tokenizer, tokenizer.chat_template.replace(*change)).turn
    assert fault in turn.fault and turn.calls.heads[0].startswith('<tool_call>\n{"name"')
