"""The KL divergence of quantized weights from float32, in nats a token, on prose, code and chat prompts.

python benchmarks/rounding.py MODEL int4 int8 FILE.gguf
"""

import argparse
import bisect
import inspect
import json
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

import maskwright as mw
from maskwright.engine import EngineConfig
from maskwright.engine.config import WEIGHT_BITS
from maskwright.engine.loader import load_model, load_tokenizer
from maskwright.engine.quantization.rounding import quantize

TOKENS = 256


def samples(tokenizer: Any) -> dict[str, list[list[int]]]:
    cases = map(json.loads, Path(__file__).with_name("quality_cases.jsonl").read_text(encoding="utf-8").splitlines())
    texts = {
        "prose": [topics["exceptions"], topics["naming"]],
        "code": [inspect.getsource(bisect)],
        "chat": [tokenizer.apply_chat_template(case["messages"], tokenize=False) for case in list(cases)[::3]],
    }
    return {kind: [tokenizer.encode(text)[:TOKENS] for text in own] for kind, own in texts.items()}


def logprobs(model: Any, texts: dict[str, list[list[int]]]) -> dict[str, torch.Tensor]:
    return {
        kind: torch.cat([model(torch.tensor([tokens])).logits[0] for tokens in own]).log_softmax(-1)
        for kind, own in texts.items()
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("variants", nargs="+", help="int4, int8 or a GGUF file of the same model")
    arguments = parser.parse_args()
    plain = EngineConfig(arguments.model, dtype="float32", device="cpu")
    texts = samples(tokenizer := load_tokenizer(plain))
    expected = logprobs(load_model(plain), texts)
    for variant in arguments.variants:
        if variant in WEIGHT_BITS:
            model = load_model(EngineConfig(arguments.model, quantization=variant, device="cpu"))
            quantize(model, WEIGHT_BITS[variant], mw.Vocabulary.from_tokenizer(tokenizer))
        else:
            model = load_model(EngineConfig(variant, device="cpu"))
        actual = logprobs(model, texts)
        by_kind = {kind: (own.exp() * (own - actual[kind])).sum(-1) for kind, own in expected.items()}
        by_kind["all"] = torch.cat(list(by_kind.values()))
        print(variant, *(f"{kind} {each.mean():.4f}" for kind, each in by_kind.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
