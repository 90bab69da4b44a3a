import os
import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="test_interpreter.py runs it")
def test_the_benchmark_runs_on_the_cpu_with_no_web_framework(monkeypatch, capsys):
    for name in ("fastapi", "uvicorn", "openai"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--tiny"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    targets = re.findall(r"\d%? \(target: (.*)\)", capsys.readouterr().out)
    assert targets == ["at most 1.5", "at most 1.5", "under 10%", "under 10%", "at most 1.02", "at least 3"]
