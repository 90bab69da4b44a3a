"""The fused decoder runs the language model inside a multimodal model."""

import pytest
import torch
from support.models import tiny_model
from transformers import AutoConfig, AutoModelForImageTextToText

from maskwright.engine import EngineConfig
from maskwright.engine.models.fused import can_fuse
from maskwright.engine.models.select import select_runner
from maskwright.engine.scheduling.batch import CacheState, Chunk

IMAGE = 5
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def around(wrapper, decoder, **settings):
    text = tiny_model(decoder, use_bidirectional_attention=False).config.to_dict()  # PaliGemma reads that setting
    vision = {**VISION, "image_size": 28, "patch_size": 14}
    config = AutoConfig.for_model(wrapper, text_config=text, vision_config=vision, image_token_id=IMAGE, **settings)
    torch.manual_seed(0)
    return AutoModelForImageTextToText.from_config(config).eval()


@torch.no_grad()
@pytest.mark.parametrize(
    ("wrapper", "decoder", "settings", "pixels"),
    [
        ("llava", "qwen2", {}, (1, 3, 28, 28)),
        ("idefics3", "llama", {"scale_factor": 1, "pad_token_id": 0}, (1, 1, 3, 28, 28)),
    ],
)
def test_an_image_replaces_the_embeddings_of_its_placeholders(wrapper, decoder, settings, pixels):
    model, tokens, pixel_values = around(wrapper, decoder, **settings), [9, *[IMAGE] * 4, 8, 7], torch.randn(pixels)
    expected = model(torch.tensor([tokens]), pixel_values=pixel_values).logits[0]
    embeddings = model.get_image_features(pixel_values).pooler_output[0]
    runner, description = select_runner(model, 1024, EngineConfig())
    assert "fused layers" in description
    runner.reserve(1)
    fused = runner.decoder
    runner.decoder = lambda batch: fused(batch, (torch.arange(1, 5), embeddings))
    logits = runner.forward([Chunk(tokens, 0, 7, 7, CacheState([0]))])
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_a_model_that_masks_images_differently_is_not_fused():
    assert not can_fuse(around("paligemma", "llama"))
