"""The backends under the runtime: mixed batches, options, the final check and plug-ins."""

import json
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from support.models import MockModel, says

import maskwright as mw
from maskwright import guided
from maskwright.engine import InvalidParameter
from maskwright.guided.backends import BACKENDS, installed_backends
from maskwright.runtime import GuidedOptions, Runtime, Task, Text
from maskwright.server.protocols.constraint_fields import ConstraintFields

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "done": {"type": "boolean"}},
    "required": ["name", "done"],
}
REPLY = '{"name": "Ada", "done": true}'
PLUGIN = """
import maskwright as mw

class Lax:
    def __init__(self, vocabulary):
        self._native = mw.load_backend("native", vocabulary)

    def compile(self, constraint):
        return self._native.compile(mw.Regex(".*"))

class Faulty(Lax):
    def compile(self, constraint):
        raise SystemExit("out of order")

def hollow(vocabulary):
    return None
"""
ENTRY_POINTS = """[maskwright.backends]
lax = acme_guides:Lax
faulty = acme_guides:Faulty
hollow = acme_guides:hollow
missing = acme_absent:Backend
native = acme_guides:Faulty
"""


@pytest.fixture(scope="module")
def runtime(tokenizer, vocabulary):
    with closing(Runtime.from_model(MockModel(len(tokenizer), says(vocabulary, REPLY)), tokenizer)) as runtime:
        yield runtime


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "acme_guides.py").write_text(PLUGIN)
    (info := tmp_path / "acme_guides-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-guides\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("acme_guides", None)


def task(backend, constraint=None, options=None):
    sampling = {"temperature": 0, "max_tokens": 60}
    return Task(Text([1]), constraint or mw.JsonSchema(SCHEMA), sampling, options or GuidedOptions(), backend)


def run(runtime, tasks):
    """Each task's choices, flattened to what the tests look at."""
    return [
        [SimpleNamespace(text=choice.text, forced=[token.forced for token in choice.tokens], **ending(choice.finish))]
        for choice in runtime.run(tasks)
    ]


def ending(finish):
    return {"finish_reason": finish.reason, "error": finish.error}


def reply(runtime, *arguments):
    [[output]] = run(runtime, [task(*arguments)])
    return output


def test_all_five_share_a_batch(runtime):
    replies = run(runtime, [task(name, None, GuidedOptions(force_tokens=False)) for name in BACKENDS])
    assert [(output.text, output.finish_reason) for [output] in replies] == [(REPLY, "stop")] * 5


def test_forced_text_is_written_where_the_backend_can_name_it(runtime):
    replies = run(runtime, [task(name, mw.Choice(['{"name": "Ada"}'])) for name in BACKENDS])
    assert {output.text for [output] in replies} == {'{"name": "Ada"}'}
    forcing = [name for name, [output] in zip(BACKENDS, replies, strict=True) if any(output.forced)]
    assert forcing == ["native", "xgrammar", "guidance"]


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("outlines", "force_tokens", True),
        ("lm-format-enforcer", "on_length", "close"),
        ("llguidance", "on_length", "close_as_stop"),
    ],
)
def test_a_lacking_ability_is_refused_only_if_asked_for(runtime, name, option, value):
    options = GuidedOptions(**{option: value})
    with pytest.raises(InvalidParameter, match=f"lacks {option}") as caught:
        reply(runtime, name, None, options)
    assert caught.value.param == f"guided_options.{option}"
    assert reply(runtime, name, mw.Regex("a"), GuidedOptions().over(options)).text == "a"


def test_server_defaults_are_not_asked_for():
    fields = ConstraintFields(
        structured_outputs={"json": SCHEMA, "disable_any_whitespace": True}, guided_options={"hint": False}
    )
    options = fields.options(GuidedOptions(key_order="any", whitespace="any", on_length="close"))
    _, constraint = fields.constraint(options)
    assert options.asked() == {"whitespace": "spaced", "hint": False} and options.on_length == "close"
    assert (constraint.whitespace, constraint.key_order, constraint.asked) == ("spaced", "any", {"whitespace"})
    assert constraint.key != mw.JsonSchema(SCHEMA, "spaced", "any").key


def test_what_a_library_lets_through_is_an_error(runtime):
    overlapping = {"oneOf": [SCHEMA, SCHEMA | {"title": "The same"}]}
    output = reply(runtime, "outlines", mw.JsonSchema(overlapping))
    assert (output.text, output.finish_reason, output.error.code) == (REPLY, None, "failed_validation")


def test_a_plug_in_is_listed_used_and_judged(runtime, plugins):
    assert installed_backends() == [*BACKENDS, "faulty", "hollow", "lax", "missing"]
    assert reply(runtime, "lax").text == reply(runtime, "native").text == REPLY
    assert reply(runtime, "lax", mw.Grammar(f"root ::= {json.dumps(REPLY)}")).finish_reason == "stop"
    for constraint in (mw.Grammar('root ::= "a"'), mw.Grammar(f"start: {json.dumps(REPLY + '!')}"), mw.Regex("a")):
        assert reply(runtime, "lax", constraint).error.code == "failed_validation"


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "No module named 'acme_absent'"), ("hollow", "has no compile"), ("faulty", "out of order")],
)
def test_a_broken_plug_in_fails_alone(runtime, plugins, name, message):
    with pytest.raises((InvalidParameter, mw.ConstraintError), match=f"{name} .*{message}"):
        reply(runtime, name)
    assert reply(runtime, "native").text == REPLY


def test_a_missing_library_names_the_extra(monkeypatch, vocabulary):
    monkeypatch.setattr(guided.backends, "find_spec", lambda module: module != "llguidance")
    assert "guidance" not in installed_backends()
    with pytest.raises(ValueError, match=r"pip install 'maskwright\[backends\]'"):
        mw.load_backend("llguidance", vocabulary)
