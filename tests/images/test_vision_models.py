"""Replies to images equal those of transformers' own processor and model, however the engine batches and caches."""

from contextlib import closing

import pytest
import torch
from support.adapters import save_adapter
from support.engines import engine_of, measure, watch_passes
from support.models import tiny_model
from support.vision import VISION_FAMILIES, noise, save_vision_model, user
from transformers import AutoConfig, AutoModelForImageTextToText

from maskwright.engine import EngineConfig
from maskwright.engine.models.vision import image_refusal
from maskwright.runtime import Chat, Runtime, Task

SAMPLING = {"temperature": 0, "max_tokens": 6, "logprobs": 0, "ignore_eos": True}
PROMPTS = [
    ("Hello world, the quick", noise(0), "name"),
    ("Hello world, the quick", noise(1), "name"),
    ("no image",),
    (noise(2, 140, 56), "one two", noise(0), "three"),
]


def check(runtime, reference, prompts, adapter=None):
    """Returns how many of each prompt's tokens were cached."""
    tasks = [Task(Chat([user(*parts)]), sampling=SAMPLING, adapter=adapter) for parts in prompts]
    processor, replies = runtime.inputs._image_processor._processor, runtime.run(tasks)
    for parts, reply in zip(prompts, replies, strict=True):
        assert reply.finish.error is None
        text = processor.apply_chat_template(
            [
                {
                    "role": "user",
                    "content": [
                        {**part, "type": part["type"].removesuffix("_url")} for part in user(*parts)["content"]
                    ],
                }
            ],
            add_generation_prompt=True,
        )
        images = [part for part in parts if not isinstance(part, str)]
        inputs = processor(text=[text], images=[images] if images else None, return_tensors="pt")
        with torch.no_grad():
            options = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
            output = reference.generate(**inputs, max_new_tokens=6, do_sample=False, **options)
        assert [token.id for token in reply.tokens] == output.sequences[0, -6:].tolist()
        expected = torch.cat(output.logits).log_softmax(-1).amax(-1).tolist()
        assert [token.logprob.logprob for token in reply.tokens] == pytest.approx(expected, abs=2e-4)
    return [reply.finish.cached_tokens for reply in replies]


@pytest.mark.parametrize("batch_tokens", [7, 512])
@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_images_and_text_share_batches_but_two_images_share_no_page(tmp_path, family, batch_tokens):
    reference = save_vision_model(tmp_path, family)
    with closing(
        Runtime.load(EngineConfig(str(tmp_path), block_size=4, max_num_batched_tokens=batch_tokens))
    ) as runtime:
        assert ("fused layers" in runtime.info.description) == (family == "llava")
        passes = watch_passes(engine_of(runtime))
        first, again = (check(runtime, reference, PROMPTS) for _ in range(2))
    assert any({bool(chunk.images) for chunk in chunks} == {True, False} for chunks in passes)
    image = next(chunk.images[0] for chunks in passes for chunk in chunks if chunk.images)
    assert 0 < first[1] <= image.start and again[1] >= image.end


def test_a_preempted_sequence_gets_its_images_and_positions_back(tmp_path):
    reference = save_vision_model(tmp_path, "qwen3_vl")
    config = EngineConfig(str(tmp_path), block_size=1, kv_cache_memory_bytes=256 * 66, enable_prefix_caching=False)
    with closing(Runtime.load(config)) as runtime:
        check(runtime, reference, PROMPTS[:2])
        assert measure(engine_of(runtime), "num_preemptions")


def test_an_image_is_encoded_once_for_all_chunks_and_samples(tmp_path):
    save_vision_model(tmp_path, "llava")
    config = EngineConfig(str(tmp_path), max_num_batched_tokens=5, enable_prefix_caching=False)
    with closing(Runtime.load(config)) as runtime:
        calls, tower = [], engine_of(runtime)._core.runner._model.model.vision_tower
        tower.register_forward_hook(lambda *_: calls.append(1))
        for salt in (None, None, "other"):
            runtime.run([Task(Chat([user(noise(0))]), sampling={"n": 3, "max_tokens": 1}, cache_salt=salt)])
    assert len(calls) == 2


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_a_sampled_placeholder_harms_no_neighbour(tmp_path, family):
    placeholder = save_vision_model(tmp_path, family).config.image_token_id
    stray = Task(Chat([user("Hi")]), sampling={**SAMPLING, "max_tokens": 40, "logit_bias": {placeholder: 100}})
    tasks = [stray, Task(Chat([user(*PROMPTS[3])]), sampling=SAMPLING)]
    config = EngineConfig(str(tmp_path), max_num_batched_tokens=24, enable_prefix_caching=False, drafts=False)
    with closing(Runtime.load(config)) as runtime:
        alone = [runtime.run([task])[0] for task in tasks]
        passes = watch_passes(engine_of(runtime))
        for one, other in zip(alone, runtime.run(tasks), strict=True):
            assert [token.id for token in one.tokens] == [token.id for token in other.tokens]
    decodes = [chunks[0].tokens[chunks[0].start] for chunks in passes if len(chunks) == 2 and chunks[1].start < 40]
    assert placeholder in decodes


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_an_adapter_applies_to_the_vision_tower_too(tmp_path):
    base = save_vision_model(tmp_path, "llava")
    adapted = save_adapter(base, tmp_path / "lora", target_modules=["q_proj", "v_proj"])
    with closing(Runtime.load(EngineConfig(str(tmp_path), lora_modules={"a": str(tmp_path / "lora")}))) as runtime:
        check(runtime, base, PROMPTS[:1])
        check(runtime, adapted, PROMPTS[:1], "a")


def test_a_prefix_lm_takes_no_images():
    text = tiny_model("gemma", use_bidirectional_attention=False).config.to_dict()
    vision = VISION_FAMILIES["llava"]["model"]["vision_config"]
    config = AutoConfig.for_model("paligemma", text_config=text, vision_config=vision, image_token_id=5)
    assert "both directions" in image_refusal(AutoModelForImageTextToText.from_config(config).eval())
