"""`--quantization int4` and `int8`: models stay near their float32 selves, on every path that they had before."""

import pytest
import torch
from support.adapters import save_adapter
from support.models import RECURRENT, tiny_model
from support.vision import noise, save_vision_model, user

import maskwright as mw
from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.engine.engine import Engine
from maskwright.engine.models.select import select_runner
from maskwright.engine.quantization import matrix
from maskwright.engine.quantization.layers import QuantizedLinear
from maskwright.engine.quantization.rounding import quantize
from maskwright.engine.quantization.rows import round_weights
from maskwright.engine.scheduling.batch import CacheState, Chunk

TOKENS = torch.arange(5, 45)[None]
GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
EXPERTS = ["gpt_oss", "phimoe", "qwen3_moe"]


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def error(actual, expected):
    """The median over tokens, since rounding may send a few to other experts."""
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median()


def test_products_are_close_despite_outliers_and_do_not_depend_on_the_batch():
    generator = torch.Generator().manual_seed(0)
    weight, bias, inputs = (torch.randn(*shape, generator=generator) for shape in ((40, 192), (40,), (5, 192)))
    inputs[:, 7] *= 100
    weight[:, 7] /= 100
    inputs[3], inputs[4] = inputs[3] * 1000, 0
    layer, expected = QuantizedLinear.of([round_weights(weight, 8)], bias), inputs @ weight.T + bias
    assert ((layer(inputs) - expected).norm(dim=1) < 0.1 * expected.norm(dim=1)).all()
    assert layer(inputs[:1]).equal(layer(inputs)[:1]) and layer(inputs[:0]).shape == (0, 40)


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.06), (4, 0.5)])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2", "deepseek_v3", *EXPERTS, *RECURRENT])
def test_a_quantized_model_stays_near_the_plain_one(vocabulary, architecture, bits, tolerance):
    settings = (
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32} if "3_moe" in architecture else {}
    )
    model = tiny_model(architecture, vocabulary.size, initializer_range=0.1, **settings).bfloat16()
    expected = tiny_model(architecture, vocabulary.size, initializer_range=0.1, **settings)(TOKENS).logits[0]
    quantize(model, bits, vocabulary)
    assert not any(name.endswith(("up_proj", "down_proj", "lm_head.weight")) for name, _ in model.named_parameters())
    runner, description = select_runner(model, 1024, EngineConfig())
    assert "quantized" in description and "one sequence" not in description
    runner.reserve(4, 2)
    state = CacheState([0, 1, 2], states={0: 0, 40: 1})
    assert error(runner.forward([Chunk(TOKENS[0].tolist(), 0, 40, 40, state)]), expected) < tolerance


def test_calibration_protects_the_channels_that_carry_large_inputs(vocabulary):
    model = tiny_model(vocab_size=vocabulary.size, hidden_size=128)
    layer = model.model.layers[0]
    layer.post_attention_layernorm.weight[::32] = 100
    weight, inputs = layer.mlp.up_proj.weight, layer.post_attention_layernorm(torch.randn(50, 128))
    quantize(model, 4, vocabulary)
    uncalibrated = QuantizedLinear.of([round_weights(weight, 4)], None)
    assert error(layer.mlp.up_proj(inputs), inputs @ weight.T) < 0.6 * error(uncalibrated(inputs), inputs @ weight.T)


def test_a_kernel_that_miscomputes_gives_way_to_the_next(monkeypatch, caplog):
    class Faulty(matrix.QuantizedMatrix):
        def __init__(self, rows, kernel):
            super().__init__(rows[torch.arange(len(rows)).roll(int(kernel == "faulty"))], kernel)

    monkeypatch.setattr(matrix, "KERNELS", dict.fromkeys(("faulty", "portable"), matrix.KERNELS["portable"]))
    monkeypatch.setattr(matrix, "QuantizedMatrix", Faulty)
    assert matrix.best_kernel.__wrapped__() == "portable" and "faulty matmul gives wrong results" in caplog.text


def test_quantization_is_refused_where_it_cannot_run(vocabulary, tokenizer):
    with pytest.raises(InvalidParameter, match="float32"):
        EngineConfig(quantization="int4", dtype="bf16")
    model = tiny_model(vocab_size=vocabulary.size)
    model.model.norm.register_forward_hook(lambda module, inputs, hidden: hidden + model.lm_head.weight[0])
    with pytest.raises(InvalidParameter, match="does not work with this architecture"):
        Engine(model, vocabulary, tokenizer, EngineConfig(quantization="int8"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_applies_to_fused_quantized_layers(tokenizer, tmp_path):
    (model := tiny_model(vocab_size=len(tokenizer), hidden_size=64)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    prompt = torch.tensor([tokenizer.encode("Hello world")])
    expected = save_adapter(model, tmp_path / "lora")(prompt).logits[0, -1].log_softmax(-1)
    with mw.LLM(tmp_path, quantization="int8", lora_modules={"a": tmp_path / "lora"}) as llm:
        assert "fused" in llm._runtime.info.description
        first = [llm.generate("Hello world", **GREEDY, adapter=name).token_ids[0] for name in ("a", None)]
    assert first[0] == expected.argmax() != first[1]


def test_a_quantized_vision_model_reads_images(tmp_path):
    save_vision_model(tmp_path, "gemma3")
    with mw.LLM(tmp_path, quantization="int4") as llm:
        first, second = (llm.chat([user(noise(seed))], **GREEDY).token_ids for seed in (0, 1))
    assert len(first) == 8 and first != second
