"""Measures what indexing costs generation, and a search query, on one server.

    python benchmarks/embeddings.py [--rounds N]

Idle and loaded runs alternate. The load is two clients that each keep a request of 1,000 passages open.
"""

import argparse
import asyncio
from itertools import pairwise
from statistics import median, quantiles
from time import monotonic

import httpx
from own_server import MODEL, own_server, reply_of

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGE = "The committee met again on Tuesday, and settled nothing of importance. " * 15
STORY = {"prompt": "Once upon a time", "max_tokens": 96, "ignore_eos": True, "seed": 0, "stream": True}


async def token_gaps(http: httpx.AsyncClient) -> list[float]:
    async with http.stream("POST", "/v1/completions", json=STORY) as stream:
        arrivals = [monotonic() async for line in stream.aiter_lines() if line.startswith("data: {")]
    return [later - earlier for earlier, later in pairwise(arrivals)]


async def embed(http: httpx.AsyncClient, texts: list[str]) -> float:
    start = monotonic()
    reply_of(await http.post("/v1/embeddings", json={"input": texts}))
    return monotonic() - start


async def queries(http: httpx.AsyncClient) -> list[float]:
    return [await embed(http, ["When did the committee meet?"]) for _ in range(20)]


async def index(http: httpx.AsyncClient) -> None:
    while True:
        await embed(http, [PASSAGE] * 1000)


async def main(rounds: int) -> None:
    times: dict[str, tuple[list[float], list[float]]] = {"between tokens": ([], []), "a query": ([], [])}
    async with own_server(MODEL, "--no-drafts", "--embedding-model", EMBEDDER) as (_, http):
        await token_gaps(http)
        print(f"alone, {128 / await embed(http, [PASSAGE] * 128):.0f} passages a second")
        for is_loaded in [False, True] * rounds:
            load = [asyncio.create_task(index(http)) for _ in range(2 * is_loaded)]
            await asyncio.sleep(1)
            times["between tokens"][is_loaded].extend(await token_gaps(http))
            times["a query"][is_loaded].extend(await queries(http))
            for task in load:
                task.cancel()
    for name, samples in times.items():
        for label, statistic in (("median", median), ("p99", lambda each: quantiles(each, n=100)[-1])):
            idle, loaded = (1000 * statistic(each) for each in samples)
            print(f"{name}, {label}: {idle:.0f} ms idle, {loaded:.0f} ms loaded, {loaded / idle:.2f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    asyncio.run(main(parser.parse_args().rounds))
