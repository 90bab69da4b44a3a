"""The scan kernel against its torch reference."""

import pytest
from support.scans import SCANS, compare_scans

from maskwright.engine.cuda.states import KernelStatePass
from maskwright.engine.kernels import scan


@pytest.mark.parametrize("kind", SCANS)
def test_the_kernel_matches_its_twin(kind, device, monkeypatch):
    monkeypatch.setattr(scan, "_STATE_BLOCK", 64)  # so that a state takes two programs
    compare_scans(KernelStatePass, kind, 11, device)
