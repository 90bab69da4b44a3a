"""Times a recurrent hybrid on the paged runner beside the fallback runner, which uses transformers' own cache.

The model has random weights and eight layers of Qwen3.5's kind. Run it on an idle machine.
"""

import time
from statistics import median

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from maskwright.engine import EngineConfig
from maskwright.engine.models.fallback import FallbackRunner
from maskwright.engine.models.select import select_runner
from maskwright.engine.scheduling.batch import CacheState, Chunk, Runner

SHAPE = {
    "vocab_size": 8192,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 16,
}
PROMPT, STEPS, PAGES = 256, 12, 17


def measure(runner: Runner, sequences: int) -> tuple[float, float]:
    """Returns the median milliseconds of one prompt's prefill, and of a decode step for all sequences."""

    def timed(chunks: list[Chunk]) -> float:
        began = time.perf_counter()
        runner.forward(chunks)
        return 1000 * (time.perf_counter() - began)

    runner.reserve(sequences * PAGES, 2 * sequences)
    tokens, ends = list(range(PROMPT + STEPS)), range(PROMPT, PROMPT + STEPS + 1)
    caches = [
        CacheState(list(range(index * PAGES, (index + 1) * PAGES)), states={end: 2 * index + end % 2 for end in ends})
        for index in range(sequences)
    ]
    prefill = median(timed([Chunk(tokens, 0, PROMPT, 1, cache)]) for cache in caches)
    return prefill, median(timed([Chunk(tokens, end - 1, end, 1, cache) for cache in caches]) for end in ends[1:])


@torch.no_grad()
def main() -> None:
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3_5_text", **SHAPE)).eval()
    paged, _ = select_runner(model, PROMPT + STEPS, EngineConfig(dtype="float32"))
    results = {"paged": [measure(paged, count) for count in (1, 16)]}
    paged.close()  # the weights stay packed, so both runners multiply alike
    results["fallback"] = [measure(FallbackRunner(model, "runs"), count) for count in (1, 16)]
    for name, ((_, one), (prefill, sixteen)) in results.items():
        print(f"{name:9} prefill {prefill:.0f} ms, a step for one {one:.1f} ms, for 16 {sixteen:.1f} ms")


if __name__ == "__main__":
    main()
