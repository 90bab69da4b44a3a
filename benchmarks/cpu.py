"""Compares servers on one model on a CPU. Each is started in turn, with `--port` added to its command.

    python benchmarks/cpu.py 'int4=maskwright serve MODEL --quantization int4' 'llama.cpp=llama-server -m FILE'

Valid replies are those of `serving.py`'s grammar mode. New text has nothing in its prompt to draft from.
"""

import argparse
import asyncio
import random
import shlex
from time import perf_counter

import httpx
from own_server import CHAT, reply_of, running
from rich import print as show
from rich.table import Table
from serving import Question, measure

NEW_TOKENS = 96
PROMPT_TOKENS = 900


async def seconds(http: httpx.AsyncClient, text: str, tokens: int) -> float:
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    began = perf_counter()
    reply_of(await http.post(CHAT, json=body))
    return perf_counter() - began


async def figures_of(command: str) -> dict[str, float]:
    rng, figures = random.Random(0), {}
    async with running(shlex.split(command)) as (server, http):
        await seconds(http, "Hello", 2)
        for clients, count in ((1, 4), (8, 16)):
            questions = [Question.make(rng, 0) for _ in range(count)]
            results = await measure(f"{http.base_url}/v1", questions, "grammar", clients)
            figures[f"Valid replies a second, {clients} at once"] = results["valid replies/s"]
        stories = [await seconds(http, f"Tell me a {kind}.", NEW_TOKENS) for kind in ("story", "fable")]
        figures["New text, tokens a second"] = NEW_TOKENS * len(stories) / sum(stories)
        long = Question.make(rng, PROMPT_TOKENS - 100).text
        figures[f"A prompt of about {PROMPT_TOKENS} tokens, seconds"] = await seconds(http, long, 1)
        tree = (server, *server.children(recursive=True))
        figures["PSS of the process tree afterwards, GB"] = sum(each.memory_full_info().pss for each in tree) / 1e9
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=COMMAND")
    servers = [server.partition("=") for server in parser.parse_args().servers]
    if not all(command for _, _, command in servers):
        parser.error("a server is given as NAME=COMMAND")
    columns = [asyncio.run(figures_of(command)) for _, _, command in servers]
    table = Table("", *(name for name, _, _ in servers))
    for row in columns[0]:
        table.add_row(row, *(f"{column[row]:.3g}" for column in columns))
    show(table)


if __name__ == "__main__":
    main()
