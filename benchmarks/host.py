"""The server's own cost: tokens a second over HTTP, with a model that has next to no weights.

    python benchmarks/host.py [--sequences 256]

This is the work that no GPU takes away. The last lines time the engine's step alone, for short and long sequences,
without the time in the model.
"""

import argparse
import asyncio
import json
import random
import string
import tempfile
from statistics import median
from time import perf_counter
from typing import Any

import torch
from own_server import own_server
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

import maskwright as mw
from maskwright.engine import EngineConfig, Request, SamplingParams
from maskwright.engine.engine import Engine

REPLY_TOKENS = 128
ROUNDS = 3
FREE = {"ignore_eos": True, "max_tokens": REPLY_TOKENS}
TAGS = {"type": "array", "items": {"type": "string", "minLength": 12, "maxLength": 12}, "minItems": 8, "maxItems": 8}
CASES: dict[str, dict[str, Any]] = {
    "greedy": FREE | {"temperature": 0},
    "sampled, streamed": FREE | {"stream": True, "stream_options": {"include_usage": True}},
    "top_p": FREE | {"top_p": 0.9},
    "repetition penalty": FREE | {"repetition_penalty": 1.1},
    "JSON Schema": {"max_tokens": 4 * REPLY_TOKENS, "guided_json": TAGS, "guided_options": {"force_tokens": False}},
}


def weightless() -> tuple[LlamaForCausalLM, PreTrainedTokenizerFast]:
    """One narrow layer. Each token is a printable character."""
    pieces = [piece for piece in sorted(pre_tokenizers.ByteLevel.alphabet()) if piece.isascii() or piece == "Ġ"]
    backend = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, merges=[]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=8192, eos_token_id=len(pieces), **sizes)
    torch.manual_seed(0)
    return LlamaForCausalLM(config), tokenizer


async def completion_tokens(port: int, case: dict[str, Any]) -> int:
    """Speaks HTTP/1.0 on a bare socket, since an HTTP library would cost more than the server."""
    body = json.dumps({"prompt": "".join(random.choices(string.ascii_letters, k=32)), **case})
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    response = await reader.read()
    writer.close()
    return int(response.rpartition(b'"completion_tokens":')[2].partition(b",")[0])


async def measure_server(sequences: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for part in weightless():
            part.save_pretrained(folder)
        async with own_server(folder, "--max-num-seqs", str(sequences), "--threads", "1") as (_, http):
            for name, case in CASES.items():
                rates = []
                for _ in range(ROUNDS):
                    began = perf_counter()
                    tokens = await asyncio.gather(
                        *(completion_tokens(http.base_url.port, case) for _ in range(sequences))
                    )
                    rates.append(sum(tokens) / (perf_counter() - began))
                print(f"{name}: {median(rates):,.0f} tokens a second", flush=True)


def step_seconds(sequences: int, length: int) -> float:
    model, tokenizer = weightless()
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    config = EngineConfig(max_num_seqs=sequences, max_num_batched_tokens=sequences * length, threads=1, device="cpu")
    with Engine(model, vocabulary, tokenizer, config) as engine:
        stamps, logits = [], torch.zeros(sequences, vocabulary.size)
        engine._core.runner.decoder = lambda batch: stamps.append(perf_counter()) or logits[: len(batch.rows)]
        params = SamplingParams(max_tokens=REPLY_TOKENS, ignore_eos=True, top_p=0.9, repetition_penalty=1.1)
        engine.generate(Request(random.choices(range(90), k=length), params, streamed=False) for _ in range(sequences))
    return (stamps[-1] - stamps[-100]) / 99


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sequences", type=int, default=256)
    sequences = parser.parse_args().sequences
    asyncio.run(measure_server(sequences))
    for length in (64, 4096):
        step_ms = 1000 * median(step_seconds(sequences, length) for _ in range(ROUNDS))
        print(f"a step with top_p and a penalty, after prompts of {length} tokens: {step_ms:.1f} ms")


if __name__ == "__main__":
    main()
