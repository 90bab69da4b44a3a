import datetime
import enum
import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, NewType

import pytest
from pydantic import BaseModel, Field
from support.models import answers
from typing_extensions import TypeAliasType, TypedDict

import maskwright as mw

HI = [{"role": "user", "content": "Hi"}]


class Model(BaseModel):
    x: int


@dataclass
class Record:
    x: int


class Mapping(TypedDict):
    x: int


class Pair(NamedTuple):
    x: int
    y: bool


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Model, '{"x": 1}', Model(x=1)),
        (Annotated[Model, "a remark"], '{"x": 1}', Model(x=1)),
        (Record, '{"x": 1}', Record(1)),
        (Mapping, '{"x": 1}', {"x": 1}),
        (Pair, "[1, true]", Pair(1, True)),
        (Colour, '"blue"', Colour.BLUE),
        (Literal["a", 2], "2", 2),
        (list[Record], '[{"x": 1}]', [Record(1)]),
        (set[int], "[1, 2]", {1, 2}),
        (dict[str, float], '{"a": 1.5}', {"a": 1.5}),
        (Model | None, "null", None),
        (bool, "false", False),
        (datetime.date, '"2024-02-29"', datetime.date(2024, 2, 29)),
        (Annotated[int, Field(le=99)], "123", 12),
        (NewType("Count", int), "7", 7),
        (TypeAliasType("Counts", list[int]), "[7]", [7]),
    ],
)
def test_a_type_is_a_constraint(llm, model, vocabulary, kind, text, value):
    model.script = answers(vocabulary, text, f'{{"value": {text}}}')
    for constraint in (kind, mw.JsonSchema(kind, whitespace="spaced")):
        parsed = llm.chat(HI, constraint, temperature=0).parsed
        assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(("kind", "text"), [(int, "42"), (str | None, '"a} }"'), (Colour, '"red"')])
def test_the_model_writes_a_scalar_inside_an_object_which_the_caller_never_sees(llm, model, vocabulary, kind, text):
    model.script = answers(vocabulary, written := f'{{"value": {text}}}')
    *_, last = pieces = list(llm.stream(HI, kind, temperature=0, fields=True))
    assert "".join(piece.text for piece in pieces) == last.result.text == text and last.partial == json.loads(text)
    assert last.result.fields.keys() == {""} and vocabulary.decode(last.result.token_ids).decode() == written


_PROGRAM = """
from typing import Any, Literal, assert_type
from pydantic import BaseModel
import maskwright as mw

class City(BaseModel):
    name: str

hi = [{"role": "user", "content": "Hi"}]
llm = mw.LLM("model")
assert_type(llm.chat(hi, City, temperature=0).parsed, City)
assert_type(llm.chat(hi, list[int]).parsed, list[int])
assert_type(llm.chat(hi, Literal["a", "b"]).parsed, Literal["a", "b"])
assert_type(llm.chat(hi, City | None).parsed, City | None)
assert_type(llm.chat(hi, mw.Regex("a")).parsed, Any)
assert_type(llm.chat(hi), mw.Result[Any])
assert_type(llm.chat(hi, City, n=2), list[mw.Result[City]])
assert_type(llm.chat([hi], City), list[mw.Result[City]])
assert_type(llm.chat([hi], [City]), list[mw.Result[Any]])
assert_type(llm.chat([hi], City, return_exceptions=True), list[mw.Result[City] | Exception])
assert_type(llm.generate("a", int).parsed, int)
assert_type(llm.generate(["a"], int), list[mw.Result[int]])
assert_type(next(llm.stream(hi, City)).result, mw.Result[City] | None)

async def main() -> None:
    async with mw.AsyncLLM("model") as llm:
        assert_type((await llm.chat(hi, City)).parsed, City)
        assert_type(await llm.generate(["a"], int), list[mw.Result[int]])
"""


@pytest.mark.slow
def test_a_type_checker_knows_the_type_of_parsed(tmp_path):
    (tmp_path / "program.py").write_text(_PROGRAM)
    # Only the library is read: following imports into torch and transformers takes a minute.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-torch.*,transformers.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", "mypy", "program.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
