"""A test that takes `device` runs on CUDA, or on the CPU in the process that `test_interpreter.py` starts."""

import os
from importlib.util import find_spec

import pytest
import torch
from torch.overrides import TorchFunctionMode

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
collect_ignore_glob = [] if find_spec("triton") else ["test_*.py"]


@pytest.fixture(params=["cpu" if INTERPRETING else pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


class SyncCounter(TorchFunctionMode):
    """Counts the calls that would sync on CUDA: reading a tensor, or copying host data that is not pinned."""

    READS = frozenset(("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__", "__index__"))

    def __init__(self):
        self.count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, options or {}
        waits = name in self.READS or name == "new_tensor" or (name == "tensor" and "device" in options)
        if name in ("__getitem__", "__setitem__"):
            indices = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            waits = any(isinstance(one, list | range) or getattr(one, "dtype", None) == torch.bool for one in indices)
        self.count += waits
        return function(*arguments, **options)


@pytest.fixture
def count_syncs(device):
    """Runs a function and counts its host-device syncs, or on a CPU the calls that would sync."""
    from maskwright.engine.cuda import capture

    def imagine(work):
        with SyncCounter() as counter:
            work()
        return counter.count

    return capture.count_syncs if device.type == "cuda" else imagine
