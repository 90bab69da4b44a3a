"""KV cache sizing on CUDA."""

import pytest
import torch
from support.models import tiny_model

from maskwright.engine import EngineConfig, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.scheduling.limits import fit_limits

MIB = 1 << 20


class ImaginedDevice:
    """A fake 1,000 MiB device and its runner: the weights take 300 MiB, a forward pass 100 and the graphs 50."""

    token_bytes, state_bytes = MIB, 0

    def __init__(self, others):
        self.others, self.graphs = others, 0

    def reserve(self, pages):
        self.graphs = 0

    def forward(self, chunks):
        pass

    def capture(self, *limits):
        self.graphs = 50

    def mem_get_info(self, device):
        return (700 - self.others - self.graphs) * MIB, 1000 * MIB


@pytest.mark.parametrize(("eager", "others", "left"), [(True, 0, 500), (False, 0, 450), (False, 400, 150)])
def test_the_store_takes_what_passes_graphs_and_other_programs_leave(eager, others, left, monkeypatch):
    device = ImaginedDevice(others)
    monkeypatch.setattr(torch.cuda, "mem_get_info", device.mem_get_info)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 300 * MIB)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 400 * MIB)
    limits = fit_limits(EngineConfig(block_size=1, enforce_eager=eager), 1024, device, torch.device("cuda"), 8)
    assert limits.pages == left - 1  # the sampler takes part of one


@pytest.mark.gpu
def test_the_engine_stays_near_its_share_of_the_device(tokenizer, vocabulary):
    sizes = {"head_dim": 128, "num_hidden_layers": 8, "max_position_embeddings": 1 << 18}
    model = tiny_model(vocab_size=vocabulary.size, **sizes).to("cuda:0", torch.bfloat16)
    with Engine(model, vocabulary, tokenizer, EngineConfig(gpu_memory_utilization=0.3)) as engine:
        [[output]] = engine.generate([Request([1] * 5000, SamplingParams(max_tokens=4, top_p=0.9))])
        share = torch.cuda.memory_reserved(0) / torch.cuda.mem_get_info(0)[1]
    assert output.error is None and 0.2 < share < 0.31
