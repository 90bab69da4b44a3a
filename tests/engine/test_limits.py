"""How the memory is shared between KV cache pages and recurrent states."""

from types import SimpleNamespace

import pytest
import torch

from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.engine.config import for_device
from maskwright.engine.scheduling.limits import fit_limits


def test_a_model_without_attention_may_spend_all_its_memory_on_states():
    def fit(memory):
        runner = SimpleNamespace(token_bytes=0, state_bytes=1024)
        return fit_limits(EngineConfig(kv_cache_memory_bytes=memory), 512, runner, torch.device("cpu"), 100)

    assert fit(8192) == fit(9000) and fit(8192).max_model_len == 512
    with pytest.raises(InvalidParameter, match="raise kv_cache_memory_bytes"):
        fit(1000)


def test_more_sequences_run_on_cuda_unless_a_number_is_asked_for():
    configs = [(EngineConfig(), "cpu"), (EngineConfig(), "cuda"), (EngineConfig(max_num_seqs=64), "cuda")]
    assert [for_device(*each).max_num_seqs for each in configs] == [64, 256, 64]
