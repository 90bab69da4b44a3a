"""Times the masks of constraints that are known to be costly, and searches for costlier ones.

    python benchmarks/costly_masks.py --tokenizer NAME [--search SECONDS]

Each constraint starts with empty tables. Its reply is random tokens from the masks, closed within a budget as a server
would. The search mutates the costliest constraints so far. Times are CPU time.
"""

import argparse
import random
from statistics import mean
from time import monotonic, thread_time
from typing import NamedTuple

import numpy as np
from costly_constraints import FAMILIES, KNOWN, Tape
from rich import print as show
from rich.markup import escape
from rich.table import Table
from transformers import AutoTokenizer

import maskwright as mw
from maskwright.guided import Constraint
from maskwright.guided.backends.native import NativeBackend
from maskwright.guided.masks import allowed

MEAN_MS, WORST_MS = 1, 20
"""The goal for every constraint that is not refused."""
COMMON_TOKENS = 1000


class Cost(NamedTuple):
    compile_ms: float
    mean_ms: float = 0
    worst_ms: float = 0
    remark: str = ""

    @property
    def excess(self) -> float:
        return max(self.mean_ms / MEAN_MS, self.worst_ms / WORST_MS)


class Timer:
    def __init__(self, vocabulary: mw.Vocabulary, max_tokens: int) -> None:
        self._vocabulary, self._max_tokens = vocabulary, max_tokens
        self._backend = NativeBackend(vocabulary)

    def cost(self, constraint: Constraint) -> Cost:
        self._backend._store.clear()
        began = thread_time()
        try:
            matcher = self._backend.compile(constraint).matcher()
        except mw.ConstraintError as error:
            return Cost(1000 * (thread_time() - began), remark=f"refused: {error}")
        compile_ms, rng, steps_ms = 1000 * (thread_time() - began), random.Random(0), []
        token, is_closing = None, True
        for left in range(self._max_tokens, 0, -1):
            began = thread_time()
            assert token is None or matcher.advance(token)
            is_closing = matcher.can_finish_in(left) if token is None else is_closing
            mask = matcher.mask_within(left) if is_closing else matcher.mask()
            steps_ms.append(1000 * (thread_time() - began))
            bits = allowed(mask)
            bits[list(self._vocabulary.stop_ids)] = False
            options = np.flatnonzero(bits)
            if not len(options):
                break
            token = int(rng.choice(options[: rng.choice([COMMON_TOKENS, None, None])]))
        return Cost(compile_ms, mean(steps_ms), max(steps_ms), "closed early" * matcher.is_overworked)


def search(timer: Timer, seconds: float, rng: random.Random) -> dict[str, Cost]:
    """Hill climbing in each family, from a new random constraint half of the time."""
    found: dict[str, dict[str, tuple[Cost, Tape]]] = {name: {} for name in FAMILIES}
    deadline = monotonic() + seconds
    while monotonic() < deadline:
        for name, generate in FAMILIES.items():
            best = sorted(found[name].values(), key=lambda each: -each[0].excess)[:5]
            tape = rng.choice(best)[1].mutated(rng) if best and rng.random() < 0.5 else Tape.fresh(rng)
            constraint = generate(tape)
            found[name].setdefault(repr(constraint)[:300], (timer.cost(constraint), tape))
    costs = {text: cost for family in found.values() for text, (cost, _) in family.items()}
    refused = sum(cost.remark.startswith("refused") for cost in costs.values())
    slow = sum(cost.excess > 1 for cost in costs.values())
    print(f"{len(costs):,} constraints: {refused:,} refused, {slow:,} over {MEAN_MS} ms a token or {WORST_MS} ms once")
    return {
        text: costs[text]
        for family in found.values()
        for text in sorted(family, key=lambda each: -costs[each].excess)[:5]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--max-tokens", type=int, default=300)
    parser.add_argument("--search", type=float, metavar="SECONDS", help="in place of the known constraints")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    timer = Timer(
        mw.Vocabulary.from_tokenizer(AutoTokenizer.from_pretrained(arguments.tokenizer)), arguments.max_tokens
    )
    if arguments.search:
        costs = search(timer, arguments.search, random.Random(arguments.seed))
    else:
        costs = {name: timer.cost(constraint) for name, constraint in KNOWN.items()}

    table = Table("", "compile (ms)", "mean (ms)", "worst (ms)", "")
    for name, (*times, remark) in costs.items():
        table.add_row(escape(name), *(f"{time:.2f}" for time in times), escape(remark))
    show(table)


if __name__ == "__main__":
    main()
