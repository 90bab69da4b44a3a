from importlib.util import find_spec
from pathlib import Path

import pytest
from replicas.network import run_inside
from support.models import tiny_model
from support.programs import lacking, program

from maskwright.cli import main


def test_an_address_needs_replicas(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["serve", "./missing", "--port", "0", "--ray-address", "nonsense"])
    assert capsys.readouterr().err == "error: --ray-address needs --replicas\n"


def test_the_scenarios_pass_in_a_network_with_only_loopback(tmp_path, tokenizer, monkeypatch):
    if find_spec("ray") is None:
        lacking("needs the ray extra")
    program("strace")
    tiny_model(vocab_size=len(tokenizer), max_position_embeddings=16384).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    monkeypatch.setenv("MASKWRIGHT_TEST_MODEL", str(tmp_path / "model"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    scenarios = Path(__file__).with_name("scenarios.py")
    run = run_inside("-m", "pytest", scenarios, "-v", "--durations=6", f"--basetemp={tmp_path / 'inner'}")
    print(run.stdout, run.stderr)
    assert run.returncode == 0 and "skipped" not in run.stdout.splitlines()[-1]
