import os
import subprocess
import sys
from pathlib import Path


def test_the_device_tests_pass_in_tritons_interpreter():
    """Triton reads TRITON_INTERPRET at import, and then either interprets or compiles."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cpu", Path(__file__).parent]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert " skipped" not in run.stdout
