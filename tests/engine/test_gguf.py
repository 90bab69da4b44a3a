"""A GGUF file's weights stay in blocks, and give the logits of the expanded ones."""

import gguf
import numpy as np
import pytest
import torch
from support.models import tiny_model
from support.quantized import save_gguf
from transformers import AutoModelForCausalLM

import maskwright as mw
from maskwright.engine import EngineConfig
from maskwright.engine.loader import load_model
from maskwright.engine.models.select import select_runner
from maskwright.engine.quantization import gguf_model
from maskwright.engine.quantization.gguf_blocks import FORMATS, read_blocks
from maskwright.engine.quantization.layers import QuantizedLinear
from maskwright.engine.quantization.matrix import best_kernel
from maskwright.engine.scheduling.batch import CacheState, Chunk

MIXED = ("Q8_0", "Q4_0", "Q5_0", "Q4_1", "Q4_1", "Q5_1", "MXFP4")
SETTINGS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "gemma2": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 768},
}
in_blocks = pytest.mark.skipif(best_kernel() == "portable", reason="the file is expanded on this CPU")


@pytest.mark.parametrize("name", FORMATS)
def test_blocks_hold_the_weights_that_the_gguf_library_reads(name):
    kind, rng = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    blocks = rng.integers(256, size=(15, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    halves = slice(-2, None) if name == "Q6_K" else slice(0, 2 if name.endswith("_0") else 4)
    blocks[:, halves] = rng.normal(size=(15, blocks[:, halves].shape[1] // 2)).astype(np.float16).view(np.uint8)
    expected = torch.tensor(gguf.dequantize(blocks.reshape(5, -1), kind))
    rows = read_blocks(torch.tensor(blocks.reshape(5, -1)), name)
    torch.testing.assert_close(rows.dense(), expected, atol=1e-3 * float(expected.abs().max()), rtol=0)
    assert rows.words.nbytes + rows.scales.nbytes * (1 + (rows.offsets is not None)) < 1.12 * blocks.nbytes


@in_blocks
@pytest.mark.parametrize("architecture", SETTINGS)
@torch.no_grad()
def test_a_file_in_blocks_gives_the_expanded_files_logits(tokenizer, tmp_path, architecture):
    model = tiny_model(
        architecture, len(tokenizer), hidden_size=64, head_dim=16, initializer_range=0.1, **SETTINGS[architecture]
    )
    save_gguf(model, tokenizer, path := tmp_path / "tiny.gguf", MIXED)
    tokens = list(range(5, 35))
    expanded = AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file=path.name, attn_implementation="eager", dtype="float32"
    )
    expected = expanded(torch.tensor([tokens])).logits[0]
    model = load_model(config := EngineConfig(str(path), device="cpu"))
    assert sum(weight.nbytes for weight in model.parameters()) < 0.1 * path.stat().st_size
    runner, description = select_runner(model, 1024, config)
    assert "paged" in description and ("fused" in description) == (architecture in ("llama", "qwen2"))
    runner.reserve(2)
    errors = (runner.forward([Chunk(tokens, 0, 30, 30, CacheState([0, 1]))]) - expected).norm(dim=1)
    assert (errors / expected.norm(dim=1)).median() < 0.04


@pytest.fixture
def q8_file(tokenizer, tmp_path):
    save_gguf(tiny_model(vocab_size=len(tokenizer)), tokenizer, path := tmp_path / "tiny.gguf")
    return path


def test_int4_quantizes_a_larger_file_again(q8_file):
    with mw.LLM(q8_file, quantization="int4") as llm:
        assert llm.generate("Hello", mw.Choice(["yes", "no"])).text in ("yes", "no")
        layer = llm._runtime._engine._engine._core.runner._model.model.layers[0].mlp.down_proj
    assert isinstance(layer, QuantizedLinear) and layer.matrices[0].bits == 4


@in_blocks
def test_a_file_that_cannot_stay_in_blocks_is_expanded_and_says_so(q8_file, monkeypatch, caplog):
    monkeypatch.setattr(gguf_model.conversion, "get_gguf_hf_weights_map", once_empty())
    assert type(load_model(EngineConfig(str(q8_file), device="cpu")).lm_head) is torch.nn.Linear
    assert "tiny.gguf is expanded to floats" in caplog.text and "no tensor was found" in caplog.text


def once_empty():
    real, answers = gguf_model.conversion.get_gguf_hf_weights_map, [{}]
    return lambda *arguments, **options: answers.pop() if answers else real(*arguments, **options)
