import shlex

import pytest
import uvicorn


@pytest.fixture
def start(run, model, monkeypatch):
    """Starts a server that stops at once, and gives all that it was set up with."""
    apps = []
    monkeypatch.setattr("maskwright.server.app.create_app", lambda *arguments: apps.append(arguments) or object)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)

    def start(line):
        status, _, errors = run(*shlex.split(line), "--port", "0")
        assert status == 0, errors
        (config, settings), (runtime, names, options) = model.loads[-1], apps[-1][:3]
        app = {"names": names, "sampling": runtime.inputs.sampling_defaults, "diagnoses": apps[-1][4]}
        return vars(config) | settings | options.given() | app

    return start


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--model M -tp 1 --max_model_len=1K", {"model": "M", "max_model_len": 1024, "backend": "native"}),
        ("serve M --served-model-name A B --seed 3", {"model": "M", "names": ["A", "B"], "seed": 3}),
        ("--grammar-backend outlines", {"backend": "outlines"}),
        ("--structured_outputs_config.backend=auto", {"backend": "native"}),
        (
            """--structured-outputs-config '{"backend": "outlines", "disable_any_whitespace": true}'""",
            {"backend": "outlines", "whitespace": "spaced"},
        ),
        (
            "--structured-outputs-config.disable_additional_properties True"
            " --structured-outputs-config.reasoning-parser qwen3",
            {"extra_keys": False, "reasoning_parser": "qwen3"},
        ),
        (
            "--guided-decoding-backend auto:no-fallback --guided-decoding-disable-any-whitespace"
            " --guided-decoding-disable-additional-properties",
            {"backend": "native", "whitespace": "spaced", "extra_keys": False},
        ),
        ("""--default-chat-template-kwargs '{"a": 1}'""", {"chat_template_kwargs": {"a": 1}}),
    ],
)
def test_other_servers_spellings(start, line, expected):
    assert start(line).items() >= expected.items()


def test_a_flag_without_effect_changes_nothing_and_is_logged(start, caplog):
    flags = ["--swap-space 0", "--disable-log-requests", "--tool-call-parser hermes", "--enable-auto-tool-choice"]
    flags += ["--guided-decoding-disable-fallback", "--tool-strict-level parameter"]
    flags += ["--max-loras 4", "--max-cpu-loras 8", "--max-lora-rank 64", "--fully-sharded-loras"]
    plain = start("serve")
    assert "no effect" not in caplog.text
    assert start(" ".join(flags)) == plain
    assert all(f"{flag.split()[0]} has no effect" in caplog.text for flag in flags)


@pytest.mark.parametrize(
    "line",
    [
        "serve M --enable-lora --lora-modules a=org/a b=./x=y --seed 1",
        "--lora-modules a=org/a --lora_modules=b=./x=y",
        """--lora-modules '{"name": "a", "path": "org/a", "base_model_name": "M"}' b=./x=y""",
        "--config c.yaml",
    ],
)
def test_lora_modules(run, tmp_path, monkeypatch, line):
    (tmp_path / "c.yaml").write_text("enable-lora: true\nlora-modules:\n- name: a\n  path: org/a\n- b=./x=y")
    assert loaded_config(run, monkeypatch, line).lora_modules == {"a": "org/a", "b": "./x=y"}


@pytest.mark.parametrize("name", ["./tiny-Q4_0.gguf", "tiny-Q4_0.gguf", "org/tiny-GGUF:Q4_0"])
def test_gguf_names_reach_the_loader(run, tmp_path, monkeypatch, name):
    (tmp_path / "tiny-Q4_0.gguf").touch()
    assert loaded_config(run, monkeypatch, f"serve {name}").model == name


def loaded_config(run, monkeypatch, line):
    configs = []

    def load(config, **settings):
        configs.append(config)
        raise OSError("no such model")

    monkeypatch.setattr("maskwright.runtime.Runtime.load", load)
    assert "no such model" in run(*shlex.split(line), "--port", "0")[2]
    return configs[0]


def test_generation_config(start, model, tmp_path):
    model.generation_config.temperature = 0.25
    (tmp_path / "generation_config.json").write_text('{"top_k": 7, "eos_token_id": 2}', encoding="utf-16")
    found = [start(f"--generation-config {source}")["sampling"] for source in ("auto", "vllm", ".")]
    assert found == [{"temperature": 0.25}, {}, {"top_k": 7}]


def test_a_config_file_yields_to_the_command_line(start, tmp_path):
    lines = [
        "model: M",
        "served-model-name: [A, no]",
        "",
        "max_model_len: 512",
        "seed: 1",
        "enforce-eager: yes",
        "trust-remote-code: false",
        "no-enable-prefix-caching: true",
        "structured-outputs-config:",
        "  disable_any_whitespace: true",
    ]
    (tmp_path / "c.yaml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    expected = {"model": "M", "names": ["A", "no"], "max_model_len": 512, "seed": 1, "enforce_eager": True}
    expected |= {"trust_remote_code": False, "enable_prefix_caching": False, "whitespace": "spaced"}
    assert start("--config c.yaml").items() >= expected.items()
    typed = {"model": "N", "names": ["C"], "seed": 2, "enable_prefix_caching": True}
    found = start("serve N --seed 2 --config c.yaml --served-model-name C --enable-prefix-caching")
    assert found.items() >= (expected | typed).items()


@pytest.mark.parametrize(
    ("line", "file", "message"),
    [
        ("--grammar-backend none", "", "constraints are never ignored"),
        ("--grammar-backend outlines --guided-decoding-backend native", "", "two backends are named"),
        ("--guided-decoding-backend auto:fast", "", "no backend suffix 'fast'"),
        ("--structured-outputs-config.enable_in_reasoning true", "", "enable_in_reasoning is not supported"),
        ("--structured-outputs-config.reasoning_parser_plugin p.py", "", "reasoning_parser_plugin is not supported"),
        ("--structured-outputs-config.backnd auto", "", "--structured-outputs-config: backnd: "),
        ("--structured-outputs-config.backend", "", "needs a value"),
        ("--structured-outputs-config [", "", "Invalid JSON"),
        ("""--guided-decoding-disable-any-whitespace --guided-options '{"whitespace": "any"}'""", "", "another flag"),
        ("--reasoning-parser granite", "", "is not supported"),
        ("--enable-sleep-mode", "", "No such option"),
        ("--lora-modules sql", "", "takes NAME=PATH, not 'sql'"),
        ("--lora-modules a=x a=y", "", "a is already the name of another adapter"),
        ("serve M --lora-modules M=x", "", "M is already the name of the model"),
        ("--served-model-name A B --lora-modules B=x", "", "B is already the name of the model"),
        ("""--lora-modules '{"name": "a"}'""", "", "--lora-modules: path: Field required"),
        ("serve ./missing.gguf", "", "nor a GGUF file"),
        ("--generation-config .", '{\n"max_new_tokens": 9}', "generation_config.json:2: max_new_tokens"),
        ("--generation-config .", '{\n\n"top_p": 9}', "generation_config.json:3: top_p must be"),
        ("--config c.yaml", "seed: 1\nenable-sleep-mode: true", "c.yaml:2: enable-sleep-mode is not a setting"),
        ("--config c.yaml", "\nseed: many", "c.yaml:2: seed: "),
        ("--config c.yaml", "dtype: [a, b]", "c.yaml:1: dtype takes one value"),
        ("--config c.yaml", "block-size: 8\nblock_size: 4", "c.yaml:2: --block-size is set twice"),
        ("--config c.yaml", "api-key:", "c.yaml:1: api-key has no value"),
        ("--config c.yaml", "", "c.yaml:1: a config file maps flags to values"),
        ("--config c.yaml", "--seed 1", "c.yaml:1: a config file maps flags to values"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_model_loads(run, model, tmp_path, line, file, message):
    for name in ("c.yaml", "generation_config.json"):
        (tmp_path / name).write_text(file)
    status, _, errors = run(*shlex.split(line), "--port", "0")
    assert (status, model.loads) == (2, []) and message in errors


@pytest.mark.parametrize(
    ("line", "variable", "keys"), [("--api-key A B", "", ["A", "B"]), ("--config c.yaml", "", ["C"]), ("", "D", ["D"])]
)
def test_keys_reach_the_gate(start, tmp_path, monkeypatch, line, variable, keys):
    (tmp_path / "c.yaml").write_text("api-key: C")
    monkeypatch.setenv("VLLM_API_KEY", variable)
    admissions = []
    monkeypatch.setattr(
        "maskwright.server.middleware.AdmissionMiddleware", lambda app, admission: admissions.append(admission) or app
    )
    start(f"serve {line}")
    assert list(admissions[0].api_keys) == keys


def test_an_empty_key_does_not_start_an_unguarded_server(run, model):
    status, _, errors = run("--port", "0", "--api-key", "")
    assert (status, model.loads) == (2, []) and "cannot be empty" in errors


def test_diagnose_is_on_unless_it_is_disabled(start):
    assert start("serve")["diagnoses"] and not start("serve --disable-diagnose")["diagnoses"]


def test_the_keep_alive_timeout_outlasts_a_proxys_and_can_be_set(start, monkeypatch):
    timeouts = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, _: timeouts.append(server.config.timeout_keep_alive))
    start("serve")
    monkeypatch.setenv("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "30")
    start("serve")
    start("serve --timeout-keep-alive 600")
    assert timeouts == [120, 30, 600]
