import pytest
import torch
from support.models import tiny_model

from maskwright.engine import EngineConfig, core
from maskwright.engine.engine import Engine
from maskwright.engine.errors import SelfCheckFailed


@pytest.fixture
def start(monkeypatch, tokenizer, vocabulary):
    def start(spoil=lambda logits, chunk: logits, model=None, **config):
        """`spoil` changes the logits of the runner that was chosen."""
        select_runner = core.select_runner

        def choose_spoilt(*arguments):
            path = select_runner(*arguments)
            forward = path.runner.forward
            path.runner.forward = lambda chunks: spoil(forward(chunks), chunks[0])
            return path

        monkeypatch.setattr(core, "select_runner", choose_spoilt)
        Engine(
            model or tiny_model(vocab_size=vocabulary.size), vocabulary, tokenizer, EngineConfig(**config)
        ).shutdown()

    return start


@pytest.mark.parametrize("config", [{}, {"max_model_len": 2}, {"max_model_len": 15}, {"kv_cache_memory_bytes": 4096}])
def test_a_sound_engine_starts_in_silence(start, caplog, config):
    start(**config)
    assert caplog.text == ""


@pytest.mark.parametrize(
    "spoil",
    [
        lambda logits, chunk: logits.roll(1, -1) if chunk.start == 0 else logits,
        lambda logits, chunk: logits.roll(1, -1) if chunk.end - chunk.start == 1 else logits,
        lambda logits, chunk: logits * torch.nan,
    ],
    ids=["prefill", "decode", "nan"],
)
def test_a_gross_gap_refuses_to_start_unless_the_check_is_skipped(start, spoil):
    with pytest.raises(SelfCheckFailed, match="--skip-self-check"):
        start(spoil)
    start(spoil, skip_self_check=True)


def test_a_small_gap_warns(start, caplog):
    start(lambda logits, chunk: logits * 1.05)
    assert "more than rounding explains" in caplog.text


def test_a_broken_model_is_not_blamed_on_the_engine(start, caplog, vocabulary):
    model = tiny_model(vocab_size=vocabulary.size)
    model.model.norm.weight.data.fill_(torch.nan)
    start(model=model)
    assert "plain transformers gives NaN" in caplog.text
