"""What each command's options and arguments hold after parsing. No command runs."""

import shlex
from pathlib import Path

import pytest
from typer.core import TyperCommand


def plain(value):
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, Path) else value


@pytest.fixture
def parse(run, monkeypatch):
    parsed = []
    monkeypatch.setattr(TyperCommand, "invoke", lambda _, context: parsed.append(context))

    def parse(line):
        status, _, errors = run(*shlex.split(line))
        assert status == 0, errors
        values = {name: plain(each) for name, each in parsed[-1].params.items()}
        return values | {"command": parsed[-1].command.name}

    return parse


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("check --regex --[a-z_]+", {"regex": "--[a-z_]+"}),
        ("check --regex=--[a-z_]+", {"regex": "--[a-z_]+"}),
        ("check --choice --dry_run --choice a_b", {"choice": ["--dry_run", "a_b"]}),
        ("check --choice -- --compile_timeout 3", {"choice": ["--"], "compile_timeout": 3}),
        ("generate --choice --api-key --raw Hi", {"choice": ["--api-key"], "prompt": "Hi"}),
        ("generate --raw --system --a_b Hi", {"raw": True, "system": "--a_b", "prompt": "Hi"}),
        ("generate -- --max_tokens", {"prompt": "--max_tokens"}),
        ("serve --revision --api-key M", {"revision": "--api-key", "model_tag": "M"}),
        ("serve --revision --structured-outputs-config.a M", {"revision": "--structured-outputs-config.a"}),
        ("serve --revision -- --api_key A B", {"revision": "--", "api_key": ["A", "B"]}),
        ("serve --api-key --a_b c_d", {"api_key": ["--a_b", "c_d"]}),
        ("run-batch -i --in_put -o --api-key", {"input_file": "--in_put", "output_file": "--api-key"}),
    ],
)
def test_a_value_is_never_rewritten(parse, line, expected):
    assert parse(line).items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--served_model_name A B C --api-key K L", {"served_model_name": ["A", "B", "C"], "api_key": ["K", "L"]}),
        ("serve --api-key=K M", {"api_key": ["K"], "model_tag": "M"}),
        ("serve --api-key K -- M", {"api_key": ["K"], "model_tag": "M"}),
        ("run-batch --served-model-name A B -i in -o out", {"served_model_name": ["A", "B"]}),
        ("generate --choice yes --choice no Well?", {"choice": ["yes", "no"], "prompt": "Well?"}),
        ("--no_enable_prefix_caching -tp 2", {"enable_prefix_caching": False, "command": "serve"}),
        (
            "--enforce_eager --structured_outputs_config.reasoning-parser a_b",
            {"enforce_eager": True, "structured_outputs_config": ['{"reasoning_parser": "a_b"}']},
        ),
    ],
)
def test_lists_underscores_and_dots(parse, line, expected):
    assert parse(line).items() >= expected.items()


def test_the_doctors_one_key_does_not_swallow_the_file(parse):
    found = parse("doctor --api-key K request.json")
    assert (found["api_key"], found["request"]) == ("K", "request.json")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve --api-key", "requires an argument"),
        ("check --structured-outputs-config.backend auto", "No such option"),
        ("nonsense --api-key A B", "No such command"),
    ],
)
def test_bad_usage(run, line, message):
    status, _, errors = run(*line.split())
    assert status == 2 and message in errors
