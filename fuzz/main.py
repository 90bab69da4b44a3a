"""Feeds random and damaged constraints to the readers and the core. `run.sh` runs it under sanitizers.

A fault is a crash, an exception other than ConstraintError, or a matcher that contradicts itself.
Each case follows from its seed alone, so `fuzz/run.sh 0 SEED` repeats it.
"""

import argparse
import importlib.util
import itertools
import json
import random
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

CORE = "maskwright.guided.core._core"


def load_core(path):
    """Puts the build at `path` in the place of the installed one, before anything imports that."""
    spec = importlib.util.spec_from_file_location(CORE, path)
    sys.modules[CORE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[CORE])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path)
    parser.add_argument("seconds", type=float, nargs="?", default=60)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    options = parser.parse_args()
    load_core(options.core)
    from cases import random_constraint, run_case

    last_seed = options.core.with_name("last-seed")  # a sanitizer leaves no chance to print it
    print(f"After a crash, the seed is in {last_seed}", flush=True)
    outcomes, deadline = Counter(), time.monotonic() + options.seconds
    for seed in itertools.count(options.first_seed):
        last_seed.write_text(f"{seed}\n")
        rng = random.Random(seed)
        kind, arguments = random_constraint(rng)
        try:
            outcomes[f"{kind.__name__} {run_case(kind, arguments, rng)}"] += 1
        except Exception:
            outcomes["faults"] += 1
            print(f"Seed {seed}: {kind.__name__} {json.dumps(arguments)}\n{traceback.format_exc(-2)}", flush=True)
        if time.monotonic() >= deadline:
            break
    print(", ".join(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items())))
    return bool(outcomes["faults"])


if __name__ == "__main__":
    sys.exit(main())
