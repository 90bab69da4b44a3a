"""Measures the CUDA targets on random weights in Llama-3-8B's shape. It needs no network, and 40 GB.

    python benchmarks/gpu.py
    python benchmarks/gpu.py --tiny

`--tiny` runs a toy model on the CPU, in Triton's interpreter. That tests this script; its figures mean nothing.
"""

import os
import sys

if "--tiny" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it at import

import argparse
import random
import string
import threading
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.profiler import DeviceType, ProfilerActivity
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

import maskwright as mw
from maskwright.engine import EngineConfig, Output, Request, SamplingParams
from maskwright.engine.cuda.capture import Recorder
from maskwright.engine.engine import Engine
from maskwright.engine.kernels.filters import floors_with_triton
from maskwright.engine.kernels.mask import mask_with_triton
from maskwright.engine.kernels.sample import Noise, sample_with_triton


class Setup(NamedTuple):
    device: str = "cuda:0"
    dtype: torch.dtype = torch.bfloat16
    vocabulary: int = 128256
    layers: int = 32
    hidden: int = 4096
    intermediate: int = 14336
    heads: int = 32
    kv_heads: int = 8
    batch: int = 64
    prompt: int = 256
    reply: int = 128
    rounds: int = 5
    beyond_cache_bytes: int = 512 << 20
    """Kernels are timed over this much input, so that they read memory and not the L2 cache."""


TINY = Setup("cpu", torch.float32, 512, 1, 32, 64, 2, 1, batch=2, prompt=4, reply=4, rounds=1, beyond_cache_bytes=4096)

RECORD = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 40}, "age": {"type": "integer"}, "ok": {"type": "boolean"}},
    "required": ["name", "age", "ok"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": RECORD, "minItems": 100}
"""No output can complete this schema within its budget, so the batch stays full."""


def random_model(setup: Setup) -> PreTrainedModel:
    config = LlamaConfig(
        vocab_size=setup.vocabulary,
        num_hidden_layers=setup.layers,
        hidden_size=setup.hidden,
        intermediate_size=setup.intermediate,
        num_attention_heads=setup.heads,
        num_key_value_heads=setup.kv_heads,
        max_position_embeddings=8192,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    with torch.device(setup.device):
        return AutoModelForCausalLM.from_config(config, dtype=setup.dtype).eval()


def synthetic_vocabulary(size: int) -> mw.Vocabulary:
    """Builds a vocabulary of all single bytes, then random words, numbers and punctuation, then an EOS token."""
    rng = random.Random(0)
    tokens = dict.fromkeys(bytes([byte]) for byte in range(256))
    while len(tokens) < size - 1:
        kinds = [(string.ascii_lowercase, 9), (string.digits, 3), ('{}[]":,.-', 4)]
        [(alphabet, longest)] = rng.choices(kinds, weights=[90, 5, 5])
        text = rng.choice(["", " "]) + "".join(rng.choices(alphabet, k=rng.randint(1, longest)))
        tokens[text.encode()] = None
    return mw.Vocabulary([*tokens, None], stop_ids=[size - 1])


def seconds(work: Callable[[], object], setup: Setup, repeats: int = 1) -> float:
    """The median time of `work`, after a round to warm up."""
    wait = partial(torch.get_device_module(setup.device).synchronize, setup.device)
    times = []
    for _ in range(1 + setup.rounds):
        wait()
        start = perf_counter()
        for _ in range(repeats):
            work()
        wait()
        times.append((perf_counter() - start) / repeats)
    return median(times[1:])


def device_seconds(work: Callable[[], object], setup: Setup) -> float:
    """Replays `work` as a graph, since Python takes longer to launch these kernels than they take to run."""
    if setup.device == "cpu":
        return seconds(work, setup)
    return seconds(Recorder(torch.device(setup.device)).record(work), setup, repeats=50)


def report(name: str, measured: float, base_name: str, base: float, target: str) -> None:
    times = f"{measured * 1e6:,.1f} µs, {base_name} {base * 1e6:,.1f} µs"
    print(f"{name}: {times}, ratio {measured / base:.3f} ({target})", flush=True)


def measure_masking(setup: Setup) -> None:
    """Times the masking kernels against their floor: the bytes they must move, at the device's copy bandwidth."""
    batch, width, device = setup.batch, setup.vocabulary, setup.device
    sets = setup.beyond_cache_bytes // (batch * width * setup.dtype.itemsize)
    logits = torch.randn(sets, batch, width, dtype=setup.dtype, device=device)
    bytes_a_second = 2 * logits.nbytes / device_seconds(partial(logits.clone().copy_, logits), setup)
    pool = torch.randint(-(2**31), 2**31, (batch, width // 32), device=device).int()
    rows, ones = torch.arange(batch, device=device), torch.ones(batch, device=device)
    noise = Noise(rows.int(), ones, ones * -torch.inf)
    top_p = torch.tensor([[1, 0, 0.9, 0]] * batch, device=device)
    for name, kernel, passes, target in (
        ("masking fused with greedy sampling", partial(sample_with_triton, noise=None), 1, "target: at most 1.5"),
        ("masking fused with noisy sampling", partial(sample_with_triton, noise=noise), 1, "no target"),
        ("the search for top_p's cutoff", partial(floors_with_triton, settings=top_p), 1, "no target"),
        ("masking in place", mask_with_triton, 2, "target: at most 1.5"),  # last, as it changes the logits
    ):
        time = device_seconds(lambda kernel=kernel: [kernel(one, pool, rows) for one in logits], setup) / sets
        report(name, time, "floor", (passes * logits[0].nbytes + pool.nbytes) / bytes_a_second, target)


def generate_seconds(model: PreTrainedModel, setup: Setup) -> float:
    """Returns the seconds per decoded token of transformers' `generate` at batch size 1, excluding prefill."""
    prompt = torch.randint(setup.vocabulary, (1, setup.prompt), device=setup.device)
    generate = partial(model.generate, prompt, attention_mask=torch.ones_like(prompt), do_sample=False, pad_token_id=0)
    whole, first = (seconds(partial(generate, max_new_tokens=count), setup) for count in (setup.reply, 1))
    return (whole - first) / (setup.reply - 1)


def step_seconds(engine: Engine, setup: Setup, batch: int, temperature: float, guide: object = None) -> float:
    """The mean time of a step in which all `batch` sequences decode. Nothing is forced, so each gains one token."""
    stamps: list[list[float]] = [[] for _ in range(batch)]
    endings: list[Output] = []
    finished = threading.Event()

    def note(own: list[float], output: Output) -> None:
        own.append(perf_counter())
        if output.finished:
            endings.append(output)
        if len(endings) == batch:
            finished.set()

    params = SamplingParams(max_tokens=setup.reply, temperature=temperature, ignore_eos=True)
    for own in stamps:
        prompt = torch.randint(setup.vocabulary, (setup.prompt,)).tolist()
        engine.submit(Request(prompt, params, guide, on_length="truncate", force_tokens=False), partial(note, own))
    finished.wait()
    if any(len(own) != setup.reply for own in stamps):
        raise RuntimeError(f"a reply did not take one step a token: {[output.error for output in endings]}")
    start, end = max(own[0] for own in stamps), min(own[-1] for own in stamps)
    full = [stamp for stamp in stamps[0] if start <= stamp <= end]
    return (full[-1] - full[0]) / (len(full) - 1)


def idle_share(engine: Engine, setup: Setup, guide: object) -> float:
    """The share of the time without a kernel or a copy on the device, over the last half of a batch's decoding."""
    is_cuda = setup.device != "cpu"
    with torch.profiler.profile(activities=[ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU]) as profile:
        step_s = step_seconds(engine, setup, setup.batch, 1, guide)
        torch.zeros(1, device=setup.device)  # on a CPU, only this thread's operations are seen
    kind = DeviceType.CUDA if is_cuda else DeviceType.CPU
    spans = sorted(
        (each.time_range.start, each.time_range.end) for each in profile.events() if each.device_type == kind
    )
    # The first prompts end a few steps before the last, so the very end is left out.
    window_us = step_s * 1e6 * setup.reply / 2
    last = spans[-1][1] - window_us / 8
    reached, busy_us = last - window_us, 0.0
    for start, end in spans:
        busy_us += max(0.0, min(end, last) - max(start, reached))
        reached = max(reached, end)
    return 1 - busy_us / window_us


def measure_steps(setup: Setup) -> None:
    model, vocabulary = random_model(setup), synthetic_vocabulary(setup.vocabulary)
    baseline = generate_seconds(model, setup)
    guide = mw.load_backend("native", vocabulary).compile(mw.JsonSchema(SCHEMA))
    tokenizer = SimpleNamespace(get_vocab=dict, decode=lambda tokens: "")
    # Random weights repeat themselves, which would make drafts look better than they are.
    config = EngineConfig(max_num_seqs=setup.batch, seed=0, drafts=False, enforce_eager=setup.device == "cpu")
    with Engine(model, vocabulary, tokenizer, config) as engine:
        print(engine.description)
        step = partial(step_seconds, engine, setup)
        rounds = [(step(setup.batch, 1), step(setup.batch, 1, guide), step(1, 0)) for _ in range(1 + setup.rounds)]
        for name, own in (("free", None), ("guided", guide)):
            print(
                f"idle device at batch {setup.batch}, {name}: {idle_share(engine, setup, own):.1%} (target: under 10%)"
            )
    free, guided, alone = map(median, zip(*rounds[1:], strict=True))
    report(f"guided step at batch {setup.batch}", guided, "free", free, "target: at most 1.02")
    report("transformers' token at batch 1", baseline, "ours", alone, "target: at least 3")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="test this script on the CPU")
    tiny = parser.parse_args().tiny
    if not tiny and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; --tiny runs without one")
    setup = TINY if tiny else Setup()
    print("Triton's interpreter" if tiny else torch.cuda.get_device_name(setup.device), "and torch", torch.__version__)
    measure_masking(setup)
    measure_steps(setup)


if __name__ == "__main__":
    main()
