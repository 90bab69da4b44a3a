"""Fixtures for all tests. Those that need torch import it late, so tests of the guides start fast."""

import os

import pytest

from maskwright.guided import Vocabulary

# Tiny models gain nothing from threads, and on a busy machine OpenMP's waiting makes them many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")

_SLOW = {
    **dict.fromkeys(["backends", "clients", "examples", "kernels"], "*"),
    "cli": "batch check commands doctor ending vllm_flags",
    "doctor": "dialects local matrix odd_servers remarks remote",
    "engine": "checkpoints real_model reuse tensor_parallel",
    "guided": "schema_properties schema_refusals",
    "images": "routes vision_models",
    "replicas": "on_ray",
    "server": "connections diagnose field_failures fuzzing keep_alive large_requests openai_client page "
    "probabilities production reasoning scenarios tools vendor_fields",
}
"""By folder, the test files that are marked `slow`: they take long, or need a download, a browser, Node or Ray."""


def _is_slow(path):
    names = _SLOW.get(path.parent.name, "").split()
    return path.name.startswith("test_") and (names == ["*"] or path.stem.removeprefix("test_") in names)


def pytest_ignore_collect(collection_path, config):
    """Skips files whose imports alone are slow, or fail: a GPU machine may lack the web framework and the extras."""
    if config.option.markexpr == "gpu" and collection_path.parent.name == "tests":
        return collection_path.name not in ("engine", "kernels") or None
    if config.option.markexpr == "gpu" and collection_path.match("engine/test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None
    return (config.option.markexpr == "not slow" and _is_slow(collection_path)) or None


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if _is_slow(item.path) or item.get_closest_marker("model"):
            item.add_marker("slow")
    # The longest file starts first, so that no worker is left running it alone at the end.
    items.sort(key=lambda item: item.path.parts[-2:] != ("doctor", "test_matrix.py"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tokenizer():
    """A tiny byte-level BPE tokenizer with a ChatML template. It is shared: do not change it."""
    from support.tokenizers import byte_level_tokenizer

    return byte_level_tokenizer()


@pytest.fixture(scope="session")
def vocabulary(tokenizer):
    return Vocabulary.from_tokenizer(tokenizer)


@pytest.fixture(scope="session")
def real_tokenizer():
    """For tests marked `model`."""
    from support.models import REAL_MODEL
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(REAL_MODEL)


@pytest.fixture(scope="module")
def real_model():
    """For tests marked `model`. One engine at a time may use it."""
    from support.models import REAL_MODEL

    from maskwright.engine import EngineConfig
    from maskwright.engine.loader import load_model

    return load_model(EngineConfig(model=REAL_MODEL, dtype="float32", device="cpu"))


@pytest.fixture
def lost_compiles(monkeypatch):
    """A list of constraint keys. Each entry fails one compile of that constraint, as if its worker were killed."""
    from maskwright.guided.backends.native import NativeBackend
    from maskwright.guided.errors import CompilerUnavailable

    keys, real = [], NativeBackend.compile

    def compile_or_fail(backend, constraint):
        if constraint.key in keys:
            keys.remove(constraint.key)
            raise CompilerUnavailable.because("native", "its worker was killed")
        return real(backend, constraint)

    monkeypatch.setattr(NativeBackend, "compile", compile_or_fail)
    return keys
