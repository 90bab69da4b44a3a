"""Tiny tokenizers of the two families, each with a ChatML template."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
_CORPUS = [
    '{"name": "Ada", "status": "delivered", "destination": "Lisbon", "count": 12, "price": "$5"}',
    '{"answer": true, "reason": null, "done": false, "items": ["one", "two"], "summary": ""}',
    "status destination delivered delayed cancelled name answer yes no true false",
    "Hello world, the quick brown fox jumps over the lazy dog.\n\n",
    "system user assistant",
]


def byte_level_tokenizer() -> PreTrainedTokenizerFast:
    """Byte-level BPE of about 400 tokens. Every character outside ASCII is split."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return _wrap(tokenizer)


def sentencepiece_tokenizer() -> PreTrainedTokenizerFast:
    """As Llama 2's: byte fallback, and a space before the text that decoding takes off again."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    reserved = [*_SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
    trained.train_from_iterator(_CORPUS, trainers.BpeTrainer(special_tokens=reserved, show_progress=False))
    learned = json.loads(trained.to_str())["model"]
    tokenizer = Tokenizer(models.BPE(learned["vocab"], list(map(tuple, learned["merges"])), byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(_SPECIAL)
    return _wrap(tokenizer)


def _wrap(tokenizer: Tokenizer) -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHATML
    )
