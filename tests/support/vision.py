"""Tiny multimodal checkpoints with their processors, and images to give them."""

import base64
import json
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText

from support.models import tiny_model
from support.tokenizers import byte_level_tokenizer

REAL_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

# Like LLaVA's own, it renders nothing for content that is a string.
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TOKENS = {"image_token": "<image>", "boi_token": "<boi>", "eoi_token": "<eoi>", "video_token": "<video>"}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 14, "initializer_range": 0.2}
_VIT = {**_TOWER, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 56}
_MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
_QWEN_TOWER = {**_TOWER, "depth": 2, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
VISION_FAMILIES = {
    "llava": {
        "text": ("qwen2", {}),
        "model": {"vision_config": _VIT},
        "images": {"image_processor_type": "CLIPImageProcessor", "size": 56, "crop_size": 56},
        "processor": {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1},
    },
    "qwen3_vl": {
        "text": ("qwen3", {"rope_parameters": _MROPE}),
        "model": {"vision_config": _QWEN_TOWER},
        "images": {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 14},
        "writes": "<boi><image><eoi>",
    },
    "gemma3": {
        "text": ("gemma3_text", {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}),
        "model": {"vision_config": _VIT, "mm_tokens_per_image": 16},
        "images": {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 56, "width": 56}},
        "processor": {"image_seq_length": 16},
        "writes": "<boi>",
    },
}
"""One for each mechanism: replaced embeddings; M-RoPE and DeepStack; attention in both directions."""


def save_vision_model(folder, family, recipe=None):
    """Saves a checkpoint, and returns its model."""
    recipe = recipe or VISION_FAMILIES[family]
    tokenizer = byte_level_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": list(_TOKENS.values())})
    tokenizer.save_pretrained(folder)
    architecture, settings = recipe["text"]
    text = tiny_model(architecture, len(tokenizer), **settings).config.to_dict()
    if family.startswith("qwen"):
        del text["model_type"]
    placeholder = tokenizer.convert_tokens_to_ids("<image>")
    config = AutoConfig.for_model(family, text_config=text, image_token_id=placeholder, **recipe["model"])
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = AutoModelForImageTextToText.from_config(config).eval()
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)  # some projectors start as zeros
    model.save_pretrained(folder)
    files = {
        "tokenizer_config.json": json.loads((folder / "tokenizer_config.json").read_text()) | _TOKENS,
        "preprocessor_config.json": recipe["images"],
        "processor_config.json": recipe.get("processor", {}),
        "chat_template.json": {"chat_template": _TEMPLATE.replace("IMAGE", recipe.get("writes", "<image>"))},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return model


def noise(seed, width=84, height=112):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def encoded(image, kind="PNG", **options):
    buffer = BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(image):
    """`image` is a Pillow image, or a file's bytes."""
    return f"data:image/png;base64,{base64.b64encode(image if isinstance(image, bytes) else encoded(image)).decode()}"


def user(*parts):
    """A message of texts and images, as OpenAI's clients send it."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return {"role": "user", "content": content}
