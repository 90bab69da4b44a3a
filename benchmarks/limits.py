"""Tests a server's limits under a cap on memory and time, while a neighbour client sends ordinary requests.

    python benchmarks/limits.py [--only TEXT]

Requests past a limit must be refused in time. Expensive requests within the limits run for a while, and then their
client disconnects. Throughout, the neighbour must be answered. It starts its own server on loopback, needs Linux, and
exits with 1 if a check fails.
"""

import argparse
import asyncio
import json
from collections.abc import Callable, Iterator
from functools import reduce
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

import httpx
import psutil
from own_server import CHAT, MODEL, conclude, is_up, own_server, reply_of

SPARE_BYTES = 2 << 30
"""The server may allocate this much beyond what it has after its first reply."""
REFUSAL_S = 3
COMPILE_S = 10
"""The time to refuse a costly constraint: a worker must start and reach the work limit, on shared cores."""
GREED_S = 12
SLOWDOWN = 20
"""The allowed ratio of the neighbour's median latency, loaded to idle. A full batch alone is several times slower."""

HI = [{"role": "user", "content": "Hi"}]
TEXT = "/v1/completions"


class Trial(NamedTuple):
    name: str
    body: dict[str, Any] | str
    route: str = CHAT
    is_greedy: bool = False
    refusal_s: float = REFUSAL_S


def past_a_limit() -> Iterator[Trial]:
    def chat(name: str, refusal_s: float = REFUSAL_S, **fields: Any) -> Trial:
        return Trial(name, {"messages": HI, **fields}, refusal_s=refusal_s)

    def nested(wrap: Callable[[Any], Any], depth: int) -> Any:
        return reduce(lambda inner, _: wrap(inner), range(depth), {"type": "integer"})

    keys = [f"k{number}" for number in range(500_000)]
    yield chat("a body of 9 MB", user="a" * 9_000_000)
    yield chat("two million values", user=[[]] * 2_000_000)
    yield Trial("a million levels", '{"user": ' + "[" * 1_000_000)
    yield Trial("a number of a million digits", '{"seed": ' + "9" * 1_000_000 + "}")
    yield chat("500,000 unknown options", guided_options=dict.fromkeys(keys, 1))
    yield chat("500,000 bad biases", logit_bias=dict.fromkeys(keys, ""))
    yield chat("500,000 bad fields of a document", documents=[dict.fromkeys(keys, 1)])
    yield Trial("500,000 bad metadata", {"input": "Hi", "metadata": dict.fromkeys(keys, 1)}, "/v1/responses")
    yield chat("100,000 messages", messages=HI * 100_000)
    yield chat("a prompt of 3.9 million characters", messages=[{"role": "user", "content": "ab " * 1_300_000}])
    yield Trial("7 million characters to tokenize", {"prompt": "a" * 7_000_000}, "/tokenize")
    yield Trial("two million tokens to detokenize", {"tokens": [1] * 2_000_000}, "/detokenize")
    yield chat("n of a million", n=1_000_000)
    yield Trial("2,000 prompts, 100 times each", {"prompt": ["a"] * 2000, "n": 100}, TEXT)
    yield chat("100,000 stop strings", stop=keys[:100_000])
    yield chat("a schema 390 deep", guided_json=nested(lambda inner: {"not": inner}, 390) | {"type": "null"})
    yield chat("200,000 properties", guided_json={"properties": {k: {"minimum": 1} for k in keys[:200_000]}})
    yield chat("2,000 oneOf branches", COMPILE_S, guided_json={"oneOf": [{"required": [key]} for key in keys[:2000]]})
    yield chat("an ambiguous grammar", COMPILE_S, guided_grammar="root ::= root root root | [a-z ]")
    yield chat("a bound of 4,000 digits", guided_json={"type": "integer", "maximum": 10**4000})
    yield chat("a regex of 20,000 groups", guided_regex="(" * 20_000 + "a" + ")" * 20_000)
    yield chat("a grammar of 600 KB", guided_grammar="root ::= " + '"a" ' * 150_000)
    yield chat("500,000 choices", guided_choice=keys)


def greedy() -> Iterator[Trial]:
    def chat(name: str, **fields: Any) -> Trial:
        return Trial(name, {"messages": HI, "ignore_eos": True, "max_tokens": 4000, **fields}, is_greedy=True)

    yield chat("128 long replies", n=128)
    yield Trial("2,048 long replies", {"prompt": ["a"] * 16, "n": 128, "max_tokens": 4000}, TEXT, is_greedy=True)
    yield Trial("200 long prompts", {"prompt": [[n, *range(4000)] for n in range(200)]}, TEXT, is_greedy=True)
    yield chat("a regex with ever-new states, 16 times", guided_regex=r"(?s)(.*[a-m].{40})+#", n=16)
    yield chat("nested counted repeats, 16 times", guided_regex=r"(.{1,100}.{1,100}){1,500}#", n=16)
    yield chat(
        "a slow library's masks, 4 times", guided_regex=".{1,400}", guided_decoding_backend="lm-format-enforcer", n=4
    )
    yield chat("256 stop strings, 16 times", stop=[f"{n} " * 250 for n in range(256)], n=16)
    yield Trial("3.9 million characters to tokenize", {"prompt": "ab " * 1_300_000}, "/tokenize", is_greedy=True)
    yield chat("a diagnosis of a long reply")._replace(route="/v1/diagnose")


async def neighbour(http: httpx.AsyncClient) -> float:
    began = monotonic()
    reply_of(await http.post(CHAT, json={"messages": HI, "guided_regex": "[a-z ]{60}", "max_tokens": 8, "seed": 0}))
    return monotonic() - began


async def attempt(http: httpx.AsyncClient, trial: Trial, usual_s: float) -> tuple[str, bool]:
    content = trial.body if isinstance(trial.body, str) else json.dumps(trial.body)

    async def send() -> tuple[int | None, float]:
        began = monotonic()
        try:
            async with asyncio.timeout(GREED_S if trial.is_greedy else trial.refusal_s):
                return (await http.post(trial.route, content=content)).status_code, monotonic() - began
        except TimeoutError:
            return None, monotonic() - began

    sending, latencies = asyncio.create_task(send()), []
    await asyncio.sleep(0.5 if trial.is_greedy else 0)
    while not (latencies and sending.done()):
        latencies.append(await neighbour(http))
    status, seconds = sending.result()
    slowdown = median(latencies) / usual_s
    outcome = f"{trial.name}: {status or 'hung up'} after {seconds:.1f} s; the neighbour took {slowdown:.1f} times"
    is_right = status in ((None, 200) if trial.is_greedy else (400, 413, 429))
    return f"{outcome} as long, and at most {max(latencies):.1f} s", is_right and slowdown < SLOWDOWN


async def try_limits(model: str, only: str) -> dict[str, bool]:
    async with own_server(model) as (server, http):
        usual_s = median([await neighbour(http) for _ in range(9)])
        for process in (server, *server.children()):
            cap = process.memory_info().data + SPARE_BYTES
            process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        trials = [trial for trial in (*past_a_limit(), *greedy()) if only in trial.name]
        checks = dict([await attempt(http, trial, usual_s) for trial in trials])
        return checks | {f"the server is still up (alone, the neighbour takes {usual_s:.2f} s)": await is_up(http)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--only", default="", metavar="TEXT", help="Only the trials with this in their names.")
    arguments = parser.parse_args()
    conclude(asyncio.run(try_limits(arguments.model, arguments.only)))


if __name__ == "__main__":
    main()
