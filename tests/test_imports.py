import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import maskwright

PACKAGE = Path(maskwright.__file__).parent
LAYERS = [
    "__main__",
    "cli",
    "diagnosis",
    "server",
    "doctor",
    "llm",
    "runtime",
    "pooling",
    "images",
    "engine",
    "templates",
    "integrations",
    "guided",
    "fsm_cache",
    "endpoint",
    "pages",
    "progress",
    "reporting",
    "metrics",
    "processes",
    "version",
]
"""A module may import from its own layer and from those after it."""


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        allowed = LAYERS[LAYERS.index(path.relative_to(PACKAGE).with_suffix("").parts[0]) :]
        for module in imported_modules(path):
            package, layer, *_ = [*module.split("."), ""]
            if package == "maskwright" and layer not in allowed:
                upward.append(f"{path.relative_to(PACKAGE)} imports {module}")
    assert upward == []


@pytest.mark.parametrize("layer", ["engine", "runtime", "server"])
def test_no_modules_import_each_other(layer):
    """Imports inside functions count too. `prepare` raises `CycleError`, and names the modules."""
    files = (PACKAGE / layer).rglob("*.py")
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in files}
    graph = {
        name: {each for module in imported_modules(path) for each in (module, module.rpartition(".")[0])} & paths.keys()
        for name, path in paths.items()
    }
    assert any(graph.values())
    TopologicalSorter(graph).prepare()


def test_constraints_masks_help_and_a_remote_diagnosis_need_no_torch():
    script = """
import contextlib, importlib, pkgutil, sys
import maskwright, maskwright.cli, maskwright.diagnosis, maskwright.guided
for module in pkgutil.walk_packages(maskwright.guided.__path__, "maskwright.guided."):
    importlib.import_module(module.name)
for command in ("serve", "generate", "run-batch"):
    with contextlib.suppress(SystemExit):
        maskwright.cli.main([command, "--help"])
print("loaded:", sorted({"torch", "transformers"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--served-model-name" in run.stdout and "--json-schema" in run.stdout
    assert run.stdout.endswith("loaded: []\n")


def test_a_server_without_pooling_models_does_not_import_their_library():
    script = """
import sys, types
from maskwright.cli.server_flags import ServerFlags
ServerFlags().resolved().app(types.SimpleNamespace(metrics=None, pooling=None))
sys.exit("sentence_transformers" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", maskwright.__all__)
def test_every_public_name_exists(name):
    assert getattr(maskwright, name) is not None


def test_both_distributions_have_the_packages_version_and_the_same_plug_ins():
    full, guide = (
        tomllib.loads((Path(__file__).parents[1] / folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        for folder in (".", "packaging/guide")
    )
    assert maskwright.__version__ == full["version"] == guide["version"]
    assert full["entry-points"] == guide["entry-points"]
