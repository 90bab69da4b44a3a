"""A soak test: checks under long load that no reply is lost, misrouted or invalid, and that nothing leaks.

    python benchmarks/soak.py --minutes 20

It starts its own server on loopback, with a KV cache small enough to preempt. The clients send ever-new
schemas to all installed backends, streamed and not, with disconnects and bad requests among them. Then one client's
latency is measured without and with a neighbour whose constraints run into the compile limit.
It needs Linux, and exits with 1 if a check fails.
"""

import argparse
import asyncio
import json
import random
from collections import Counter
from itertools import count
from statistics import median
from time import monotonic
from typing import Any

import httpx
from jsonschema import Draft202012Validator
from own_server import CHAT, MODEL, conclude, own_server, reply_of
from prometheus_client.parser import text_string_to_metric_families

from maskwright.guided.backends import installed_backends

WORDS = ["harbour", "lantern", "orchard", "gravel", "thimble", "meadow", "piston", "saffron"]
BAD_FIELDS: list[dict[str, Any]] = [
    {"guided_json": {"type": "strnig"}},
    {"guided_regex": "(unclosed"},
    {"guided_grammar": "root ::= missing"},
    {"guided_choice": []},
    {"n": 10**6},
    {"messages": [{"role": "user", "content": "long " * 5000}]},
]
_serials = count(1000)


def new_request(rng: random.Random, backend: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A body and its schema. A serial number in the schema shows whose reply a text is."""
    fields = {
        "serial": {"type": "string", "enum": [f"s{next(_serials)}"]},
        rng.choice(WORDS): {"type": "string", "enum": rng.sample(WORDS, 3)},
        "note": rng.choice([{"type": "boolean"}, {"type": "string", "maxLength": rng.randint(3, 12)}]),
    }
    is_long = backend == "native" and rng.random() < 0.4  # long enough to cause preemption
    fields |= {"story": {"type": "string", "minLength": 200}} if is_long else {}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    budget = rng.randint(20, 60) + 100 * is_long
    prompt = "Describe these things: " + " ".join(rng.choices(WORDS, k=rng.randint(2, 14)))
    body = {"messages": [{"role": "user", "content": prompt}], "guided_json": schema, "max_tokens": budget}
    return body | {"guided_decoding_backend": backend, "temperature": rng.choice([0, 0.8])}, schema


def too_costly() -> dict[str, Any]:
    """A request whose schema, new each time, runs into the limit on compile work."""
    branches = [{"required": [f"k{next(_serials)}"], "properties": {f"p{n}": {"minimum": n}}} for n in range(400)]
    return {"messages": [{"role": "user", "content": "Hi"}], "guided_json": {"type": "object", "oneOf": branches}}


class Clients:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []

    async def work(self, rng: random.Random, until: float) -> None:
        backends = ["native"] * 3 + list(installed_backends())
        while monotonic() < until:
            body, schema = new_request(rng, rng.choice(backends))
            [act] = rng.choices([self.whole, self.streamed, self.hang_up, self.bad], [4, 4, 1, 1])
            try:
                await act(rng, body, schema)
            except (httpx.HTTPError, LookupError, ValueError) as error:
                self.faults.append(f"{act.__name__} on {body['guided_decoding_backend']}: {error!r}")

    async def whole(self, rng: random.Random, body: dict[str, Any], schema: dict[str, Any]) -> None:
        body["n"] = rng.choice([1, 1, 1, 2])
        choices = reply_of(await self.http.post(CHAT, json=body))["choices"]
        for index in range(body["n"]):
            self.judge(choices[index]["message"]["content"], choices[index], schema)

    async def streamed(self, rng: random.Random, body: dict[str, Any], schema: dict[str, Any]) -> None:
        response = await self.http.post(CHAT, json=body | {"stream": True})
        *events, done = (line.removeprefix("data: ") for line in response.text.split("\n\n") if line)
        if done != "[DONE]" or "choices" not in json.loads(events[-1]):
            raise ValueError(response.text[-300:])
        choices = [json.loads(event)["choices"][0] for event in events]
        self.judge("".join(choice["delta"].get("content") or "" for choice in choices), choices[-1], schema)

    async def hang_up(self, rng: random.Random, body: dict[str, Any], schema: dict[str, Any]) -> None:
        try:
            await asyncio.wait_for(self.http.post(CHAT, json=body | {"stream": rng.random() < 0.5}), rng.uniform(0, 8))
        except TimeoutError:
            self.counts["hang-ups"] += 1

    async def bad(self, rng: random.Random, body: dict[str, Any], schema: dict[str, Any]) -> None:
        response = await self.http.post(CHAT, json={"messages": body["messages"], **rng.choice(BAD_FIELDS)})
        if response.status_code != 400:
            raise ValueError(f"a bad request got {response.status_code}")
        self.counts["refusals"] += 1

    def judge(self, text: str, choice: dict[str, Any], schema: dict[str, Any]) -> None:
        reason, diagnostics = choice["finish_reason"], choice["diagnostics"]
        if reason == "stop" or diagnostics["closed_early"]:
            if not Draft202012Validator(schema).is_valid(json.loads(text)):
                raise ValueError(f"invalid or crossed: {text!r}")
        elif reason != "length":
            raise ValueError(f"the reply ended with {reason!r}")
        self.counts[f"{diagnostics['backend']}, {reason}"] += 1

    async def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families((await self.http.get("/metrics")).text)
        return {sample.name: sample.value for family in families for sample in family.samples}

    async def latency_ratio(self, rounds: int) -> float:
        """The ratio of median latency with and without a costly neighbour. The two runs alternate."""

        async def pester(enough: asyncio.Event) -> None:
            while not enough.is_set():
                response = await self.http.post(CHAT, json=too_costly())
                if "more work than the limit" not in response.text:
                    self.faults.append(f"a costly schema was not refused for its work: {response.text[:200]}")
                self.counts["compile limits"] += 1

        seconds: dict[bool, list[float]] = {False: [], True: []}
        for turn in range(2 * rounds):
            enough = asyncio.Event()
            neighbour = asyncio.create_task(pester(enough)) if turn % 2 else None
            rng = random.Random(turn // 2)
            for _ in range(8):
                body, began = new_request(rng, "native")[0] | {"seed": 0, "cache_salt": str(turn)}, monotonic()
                reply_of(await self.http.post(CHAT, json=body))
                seconds[neighbour is not None].append(monotonic() - began)
            if neighbour is not None:
                enough.set()
                await neighbour
        return median(seconds[True]) / median(seconds[False])


async def soak(model: str, minutes: float, clients: int, kv_bytes: str) -> dict[str, bool]:
    async with own_server(model, "--kv-cache-memory-bytes", kv_bytes, "--guide-cache-bytes", "32M") as (server, http):
        crowd, until, memory_mb = Clients(http), monotonic() + 60 * minutes, []
        work = asyncio.gather(*(crowd.work(random.Random(seed), until) for seed in range(clients)))
        for _ in range(20):
            await asyncio.sleep(3 * minutes)
            memory_mb.append(sum(each.memory_info().rss for each in (server, *server.children())) >> 20)
        await work
        await asyncio.sleep(2)
        end = await crowd.metrics()
        ratio = await crowd.latency_ratio(rounds=3)

    print(dict(sorted(crowd.counts.items())), f"resident MB over time: {memory_mb}", *crowd.faults[:20], sep="\n")
    growth, preemptions = max(memory_mb[15:]) / max(memory_mb[5:15]) - 1, end["vllm:num_preemptions_total"]
    held = end["vllm:kv_cache_usage_perc"] + end["vllm:num_requests_running"] + end["vllm:num_requests_waiting"]
    return {
        f"no reply lost, crossed or invalid ({len(crowd.faults)} faults)": not crowd.faults,
        f"sequences were preempted ({preemptions:.0f})": preemptions > 0,
        "no page or sequence left": held == 0,
        f"memory level in the last quarter ({growth:+.1%})": growth < 0.03,
        f"latency beside a costly neighbour less than doubles ({ratio:.2f} times)": ratio < 2,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--kv-cache-memory-bytes", default="24M")
    arguments = parser.parse_args()
    conclude(asyncio.run(soak(arguments.model, arguments.minutes, arguments.clients, arguments.kv_cache_memory_bytes)))


if __name__ == "__main__":
    main()
