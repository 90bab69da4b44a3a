"""Peak memory and speed of `maskwright extract` as its table grows.

    python benchmarks/extract.py --model HuggingFaceTB/SmolLM2-135M-Instruct
    python benchmarks/extract.py --url http://127.0.0.1:8000/v1 --format parquet

Flags that are not listed go to the command. Each row has a short text of its own, and 2 KB that is carried along.
"""

import argparse
import csv
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"parcels": {"type": "integer"}}, "required": ["parcels"]}


def write_table(path: Path, rows: int) -> None:
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "notes"])
        writer.writerows([f"We sent {count} parcels.", rng.randbytes(1024).hex()] for count in range(rows))


def measure(rows: int, suffix: str, flags: list[str]) -> tuple[float, float]:
    """Megabytes at the peak, and seconds."""
    with tempfile.TemporaryDirectory() as name:
        table, schema, out, report = (Path(name, each) for each in ("in.csv", "s.json", f"out.{suffix}", "report.html"))
        write_table(table, rows)
        schema.write_text(json.dumps(SCHEMA))
        arguments = [table, "--column", "text", "--json-schema", schema, "-o", out, "--report", report, *flags]
        started = time.perf_counter()
        child = os.posix_spawn(sys.executable, [sys.executable, "-m", "maskwright", "extract", *arguments], os.environ)
        _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit("the command failed")
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--format", default="xlsx", choices=["csv", "xlsx", "jsonl", "parquet"])
    options, flags = parser.parse_known_args()
    for rows in options.rows:
        megabytes, seconds = measure(rows, options.format, flags)
        print(f"{rows:>7,} rows: {megabytes:6.0f} MB at the peak, {seconds:6.1f} s")


if __name__ == "__main__":
    main()
