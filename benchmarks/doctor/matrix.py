"""Runs the doctor on real servers, healthy and broken by their own settings, and counts its right verdicts.

    python benchmarks/doctor/matrix.py --gguf smol-f32.gguf 'vllm=vllm serve' llama.cpp=llama-server ollama=ollama \\
        transformers=transformers fastchat=fastchat/bin/python
    python benchmarks/doctor/matrix.py vllm=http://localhost:8000/v1

Commands run in a network namespace that has only loopback, which takes Linux's `unshare` and `ip`. A URL gets only the
cases for default settings, and must serve SmolLM2-135M-Instruct with a context of 2,048 tokens.
"""

import argparse
import json
import os
import shlex
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from cases import REQUESTS, SETUPS
from huggingface_hub import snapshot_download
from servers import QUIET, URL, Launcher

import maskwright as mw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OUTCOMES = ("right", "inconclusive", "wrong")


def isolate() -> None:
    """Runs this script again in a new network namespace, unless it has only loopback already."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvpe("unshare", ["unshare", "--net", "--map-root-user", *sys.orig_argv], os.environ | QUIET)
    os.environ.update(QUIET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def outcomes(server: str, target: str, launcher: Launcher, only: str) -> Iterator[str]:
    is_url = target.startswith("http")
    for setup in SETUPS[server][:1] if is_url else SETUPS[server]:
        cases = {name: verdict for name, verdict in setup.verdicts.items() if only in f"{setup.name}: {name}"}
        if not cases:
            continue
        with nullcontext(None) if is_url else launcher.serving(server, shlex.split(target), setup) as model:
            for name, expected in cases.items():
                body = {key: value for key, value in (REQUESTS[name] | {"model": model}).items() if value is not None}
                start = monotonic()
                diagnosis = mw.diagnose(body, MODEL, url=target if is_url else URL)
                seconds, case = monotonic() - start, f"{server}, {setup.name}: {name}"
                outcome = {"inconclusive": "inconclusive", expected: "right"}.get(diagnosis.verdict, "wrong")
                print(f"{outcome:12} {case:58} {expected:8} {diagnosis.verdict:12} {seconds:3.0f} s", flush=True)
                with open(launcher.logs / "diagnoses.jsonl", "a") as log:
                    print(json.dumps({"case": case, "outcome": outcome, **diagnosis.to_dict()}), file=log)
                yield outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=COMMAND", help=f"or NAME=URL, for {', '.join(SETUPS)}")
    parser.add_argument("--gguf", type=lambda name: Path(name).resolve(), help="the model, not quantized")
    parser.add_argument("--quantizer", default="llama-quantize", metavar="COMMAND")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases that have it in 'SET-UP: REQUEST'")
    parser.add_argument("--logs", type=Path, default=Path("build/doctor"), help="for the servers' logs and diagnoses")
    options = parser.parse_args()
    servers = dict(each.partition("=")[::2] for each in options.servers)
    started = {name for name, target in servers.items() if not target.startswith("http")}
    if servers.keys() - SETUPS.keys() or not all(servers.values()):
        parser.error(f"a server is NAME=COMMAND or NAME=URL, with a NAME among {', '.join(SETUPS)}")
    if started and started != servers.keys():
        parser.error("give only commands or only URLs: no URL can be reached from where the commands run")
    if started & {"llama.cpp", "ollama"} and not options.gguf:
        parser.error("llama.cpp and Ollama need --gguf")
    checkpoint = Path(snapshot_download(MODEL, allow_patterns=["config.json", "generation*", "tok*", "model.safe*"]))
    if started:
        isolate()
    options.logs.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        launcher = Launcher(checkpoint, options.gguf, options.quantizer, Path(scratch), options.logs)
        counts = {name: Counter(outcomes(name, target, launcher, options.only)) for name, target in servers.items()}
    for name, count in (counts | {"all": sum(counts.values(), Counter())}).items():
        print(f"{name:12} {count.total():3} runs:", ", ".join(f"{count[each]} {each}" for each in OUTCOMES))


if __name__ == "__main__":
    main()
