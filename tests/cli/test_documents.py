import json
from pathlib import Path

import pytest

from maskwright.cli.documents import Document
from maskwright.cli.errors import CommandError


def data(text, name="s.yaml"):
    return Document(Path(name), text).data()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "[no, on, Yes, y, 2024-01-02, 12:30, 1_000, =]",
            ["no", "on", "Yes", "y", "2024-01-02", "12:30", "1_000", "="],
        ),
        ("[1e3, -1.5E-2, .5, +7, 0, 0x1F, 0o17]", [1000.0, -0.015, 0.5, 7, 0, 31, 15]),
        ("[true, False, null, ~, 'true', \"1\", !!str 007]", [True, False, None, None, "true", "1", "007"]),
        ("{200: a, on: b, null: c, 1.10: d}", {"200": "a", "on": "b", "null": "c", "1.10": "d"}),
        ("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}", {"a": {"p": 1, "q": 2}, "b": {"q": 3, "p": 1}}),
        ("a: &x {p: 1}\nb: {<<: [*x, {p: 2}], q: 3}", {"a": {"p": 1}, "b": {"p": 1, "q": 3}}),
        ('---\n# a comment\n\na: "\\ud83e\\udd99"\nb: |-\n  12\n', {"a": "🦙", "b": "12"}),
    ],
)
def test_yaml_is_read_as_json_data(text, expected):
    assert json.dumps(data(text)) == json.dumps(expected)  # which tells 1 from 1.0 and true, and keeps the order


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yaml", "a: 1\nb: 2\n'a': 3", "s.yaml:3: the key 'a' is given twice"),
        ("s.json", '{"a": 1,\n\t"a": 2}', "s.json:2: the key 'a' is given twice"),
        ("s.yaml", "enum:\n- 01234", "s.yaml:2: 01234 could be text, octal or decimal"),
        ("s.yaml", "maximum: .inf", "s.yaml:1: .inf is not a finite number"),
        ("s.yaml", "\na: !!python/name:os.getcwd", "s.yaml:2: the tag"),
        ("s.yaml", "a: &x\n  b: *x", "s.yaml:1: this value contains itself"),
        ("s.yaml", BOMB, "the aliases expand too far"),
        ("s.yaml", "a: 1\n---\nb: 2", "s.yaml:2: expected a single document"),
        ("s.yaml", "a:\n\tb: 1", "s.yaml:2: "),
        ("s.yaml", "a: 1\nb: \x07", "s.yaml:2: YAML cannot hold"),
        ("s.yaml", "a:\xa01\nb: 2", "line 1 has a no-break space"),
        ("s.yaml", "a:\n  b: 1\n\xa0 c:\xa02\nd: 3", "line 3 has a no-break space"),
        ("s.yaml", "[a]: 1", "s.yaml:1: a key must be text"),
        ("s.yaml", "- " * 5000, "s.yaml: it is nested too deeply"),
        ("s.json", "type: string", "s.json:1:1: this is not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_has_its_file_and_line(name, text, message):
    with pytest.raises(CommandError) as caught:
        data(text, name)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "is_grammar"),
    [
        ("s.YML", "minimum: 3", False),
        ("s", "# A name\ntype: string", False),
        ("s", '{"type": "string"}', False),
        ("s", 'type: "a"\n?start: type', True),
        ("s", 'root ::= "{"', True),
    ],
)
def test_a_grammar_is_told_from_a_schema(name, text, is_grammar):
    assert Document(Path(name), text).is_grammar == is_grammar


@pytest.mark.parametrize(
    ("flag", "name", "text", "place"),
    [
        ("--json-schema", "s.yaml", "properties:\n\n  a/b:\n    anyOf:\n    - {}\n    - type: strnig\n", "s.yaml:6: "),
        ("--json-schema", "s.json", '{\n\t"properties": {\n\t\t"a": {"minLength": -1}}}', "s.json:3: "),
        ("--json-schema", "s.yaml", "type: object\nadditionalProperties: no", "s.yaml:2: "),
        ("--json-schema", "s.yaml", "# nothing", "s.yaml:1: a schema is an object"),
        ("--grammar", "g.gbnf", '\nroot ::= "a" rest\n\nrest ::= missing', "g.gbnf:4:"),
    ],
)
def test_a_refused_constraint_has_its_file_and_line(run, model, tmp_path, flag, name, text, place):
    (tmp_path / name).write_text(text, encoding="utf-16", newline="\r\n")
    status, _, errors = run("generate", "Hi", flag, name)
    assert status == 2 and errors.startswith(f"error: {place}")
    status, _, errors = run("check", name, "--backend", "native")
    assert status != 0 and errors.startswith(f"error: {place}")


def test_commands_take_a_yaml_schema(run, model, tmp_path):
    (tmp_path / "s.yaml").write_text("const:\n  - no\n  - 2024-01-02\n")
    assert run("generate", "Hi", "--json-schema", "s.yaml") == (0, '["no", "2024-01-02"]\n', "")
    status, output, _ = run("check", "s.yaml", "--backend", "native", "--json")
    assert (status, json.loads(output)["backends"][0]["outcome"]) == (0, "enforces")
