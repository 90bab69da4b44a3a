"""Measures guides on a MaskBench folder: what they let through, and how fast.

    python benchmarks/masks.py FOLDER --tokenizer NAME --peers llguidance glrmask

FOLDER is `maskbench/data` of github.com/guidance-ai/jsonschemabench. Each guide runs in a process of its
own, on one thread, compiles each schema once and reads each labelled instance once. Times are taken over
the schemas that every guide of the run got right.
"""

import argparse
import json
import os
import resource
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from rich import print as show
from rich.table import Table

import maskwright as mw

Compile = Callable[[Any], Callable[[], Any]]
"""Compiles a schema to a matcher factory, or raises `ValueError`."""


def native(tokenizer: Any, key_order: Any = "declared") -> Compile:
    backend = mw.load_backend("native", mw.Vocabulary.from_tokenizer(tokenizer))
    return lambda schema: backend.compile(mw.JsonSchema(schema, "bounded", key_order, extra_keys=True)).matcher


class Peer:
    """Adapts another library's matcher to our interface. `fill` writes its mask into `row`."""

    def __init__(self, row: Any, fill: Callable[[], Any], advance: Callable[[int], Any], ends: Callable[[], bool]):
        self._row, self._fill, self.advance, self._ends = row, fill, advance, ends

    def mask(self) -> Any:
        self._fill()
        return self._row

    @property
    def is_complete(self) -> bool:
        return self._ends()


def llguidance(tokenizer: Any) -> Compile:
    from llguidance import LLMatcher, hf

    theirs, row = hf.from_tokenizer(tokenizer), np.zeros(-(-len(tokenizer) // 32), np.int32)

    def compile_schema(schema: Any) -> Callable[[], Peer]:
        matcher = LLMatcher(theirs, LLMatcher.grammar_from_json_schema(json.dumps(schema)), log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        fill = partial(matcher.unsafe_compute_mask_ptr, row.ctypes.data, row.nbytes)
        peer = Peer(row, fill, matcher.consume_token, matcher.is_accepting)
        return lambda: (matcher.reset(), peer)[1]  # unlike a new matcher, this keeps what it has built

    return compile_schema


def glrmask(tokenizer: Any) -> Compile:
    from glrmask import Grammar, MaskStrategy, Vocab

    pieces = mw.Vocabulary.from_tokenizer(tokenizer).tokens
    theirs = Vocab.from_id_to_bytes({token: piece for token, piece in enumerate(pieces) if piece})
    row = np.zeros(-(-len(pieces) // 32), np.int32)

    def start(guide: Any) -> Peer:
        state = guide.start()
        return Peer(row, partial(state.fill_mask, row), state.commit_token, state.is_accepting)

    return lambda schema: partial(
        start, Grammar.from_json_schema(json.dumps(schema)).compile(theirs, mask_strategy=MaskStrategy.FAST_MASKS)
    )


GUIDES: dict[str, Callable[[Any], Compile]] = {
    "native": native,
    "any-order": partial(native, key_order="any"),
    "llguidance": llguidance,
    "glrmask": glrmask,
}
OUTCOMES = RIGHT, REFUSED, STRICT, LOOSE = "right", "refused", "blocks a valid text", "allows an invalid text"


@dataclass
class Trial:
    outcome: str
    first_mask_s: float = 0
    steps_s: Any = field(default_factory=list)


def reads(matcher: Any, tokens: list[int], steps_s: list[float]) -> bool:
    mask = matcher.mask()
    for token in tokens:
        if not int(mask[token // 32]) >> token % 32 & 1:
            return False
        began = perf_counter()
        matcher.advance(token)
        mask = matcher.mask()
        steps_s.append(perf_counter() - began)
    return bool(matcher.is_complete)


def try_case(compile_schema: Compile, tokenizer: Any, case: dict[str, Any]) -> Trial:
    began = perf_counter()
    try:
        start = compile_schema(case["schema"])
    except ValueError:
        return Trial(REFUSED)
    start().mask()
    trial = Trial(RIGHT, perf_counter() - began)
    for test in case["tests"]:
        text = json.dumps(test["data"], ensure_ascii=False)
        tokens = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        if reads(start(), tokens, trial.steps_s) != test["valid"]:
            trial.outcome = max(trial.outcome, STRICT if test["valid"] else LOOSE, key=OUTCOMES.index)
    trial.steps_s = np.array(trial.steps_s, np.float32)
    return trial


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def run(guide: str, tokenizer_name: str, files: list[Path]) -> tuple[list[Trial], float]:
    """A trial for each file, and by how many megabytes the process grew."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    before = peak_mb()
    compile_schema = GUIDES[guide](tokenizer)
    try_case(compile_schema, tokenizer, {"schema": {}, "tests": [{"data": "warm", "valid": True}]})
    return [try_case(compile_schema, tokenizer, json.loads(file.read_bytes())) for file in files], peak_mb() - before


def figures(trials: list[Trial], shared: list[int], grown_mb: float) -> dict[str, str]:
    counts = Counter(trial.outcome for trial in trials)
    firsts = np.array([trials[index].first_mask_s for index in shared]) * 1e6
    steps = np.concatenate([trials[index].steps_s for index in shared]) * 1e6
    return {
        **{outcome: f"{counts[outcome]:,}" for outcome in OUTCOMES},
        **{f"first mask, p{rank} (µs)": f"{np.percentile(firsts, rank):,.0f}" for rank in (50, 99)},
        "each token, mean (µs)": f"{steps.mean():,.1f}",
        **{f"each token, p{rank} (µs)": f"{np.percentile(steps, rank):,.1f}" for rank in (50, 99, 99.9)},
        "peak memory added (MB)": f"{grown_mb:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--peers", nargs="*", default=[], choices=list(GUIDES)[1:])
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth schema")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.json"))[:: max(arguments.every, 1)]
    if not files:
        parser.error(f"{arguments.folder} holds no .json files")

    os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = {
            name: pool.submit(run, name, arguments.tokenizer, files).result() for name in ["native", *arguments.peers]
        }
    shared = [i for i in range(len(files)) if all(trials[i].outcome == RIGHT for trials, _ in runs.values())]
    if not shared:
        sys.exit("there is no schema that every guide got right, and so nothing to time")

    columns = [figures(trials, shared, grown_mb) for trials, grown_mb in runs.values()]
    table = Table(f"{len(files):,} schemas, {len(shared):,} timed", *runs)
    for name in columns[0]:
        table.add_row(name, *(column[name] for column in columns))
    show(table)


if __name__ == "__main__":
    main()
