"""Compares OpenAI-compatible servers on an extraction load. The servers take turns, round after round.

    python benchmarks/serving.py maskwright=http://127.0.0.1:8000/v1 llama.cpp=http://127.0.0.1:8080/v1

All requests share an instruction. Each brings its own notes on repairs, and a constraint of its own that
lists their ticket numbers. Decoding is greedy. A figure is the median of the rounds.

Modes: `grammar` sends GBNF with fixed separators, so that every server has the same texts to choose from;
`schema` sends JSON Schema; `free` sends no constraint.
"""

import argparse
import asyncio
import json
import random
import secrets
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from statistics import mean, median
from time import perf_counter
from typing import Any

import httpx
from jsonschema import Draft202012Validator
from rich import print as show
from rich.table import Table

INSTRUCTION = "You keep the books of a repair shop. Answer from the notes that come with the question."
ITEMS = ["cello bow", "espresso machine", "mountain bike", "sewing machine", "wall clock", "record player", "desk lamp"]
OWNERS = ["Amara", "Bjorn", "Chen", "Dolores", "Emeka", "Farida", "Gustav", "Hana", "Ivan"]
OUTCOMES = ["repaired", "scrapped", "returned"]
FILLER = "On day {day} the shop opened at {hour} and took {calls} calls about other matters."
FILLER_TOKENS = 22


@dataclass
class Question:
    text: str
    tickets: list[str]
    truth: dict[str, Any]

    @classmethod
    def make(cls, rng: random.Random, filler_tokens: int) -> "Question":
        repairs = [
            {
                "item": item,
                "owner": rng.choice(OWNERS),
                "price": rng.randrange(5, 900),
                "outcome": rng.choice(OUTCOMES),
                "ticket": f"T{number}",
            }
            for item, number in zip(rng.sample(ITEMS, 3), rng.sample(range(10, 100), 3), strict=True)
        ]
        lines = [
            FILLER.format(day=rng.randrange(100, 365), hour=rng.randrange(6, 10), calls=rng.randrange(10, 99))
            for _ in range(filler_tokens // FILLER_TOKENS)
        ]
        lines += [
            "Ticket {ticket}: the {item} of {owner} was {outcome} at a price of {price}.".format(**r) for r in repairs
        ]
        truth = rng.choice(repairs)
        return cls("\n".join([*lines, f"Tell me about the {truth['item']}."]), [r["ticket"] for r in repairs], truth)

    @property
    def schema(self) -> dict[str, Any]:
        name = {"type": "string", "maxLength": 20}
        price = {"type": "integer", "minimum": 0, "maximum": 999}
        fields = {
            "item": name,
            "owner": name,
            "price": price,
            "outcome": {"enum": OUTCOMES},
            "ticket": {"enum": self.tickets},
        }
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    @property
    def grammar(self) -> str:
        return rf"""
            root ::= "{{\"item\": " name ", \"owner\": " name ", \"price\": " price rest
            rest ::= ", \"outcome\": \"" outcome "\", \"ticket\": \"" ticket "\"}}"
            name ::= "\"" [^"\\\x00-\x1F]{{0,20}} "\""
            price ::= [0-9] | [1-9] [0-9] [0-9]?
            outcome ::= {" | ".join(map(json.dumps, OUTCOMES))}
            ticket ::= {" | ".join(map(json.dumps, self.tickets))}
        """.rstrip(" ")

    def body(self, mode: str) -> dict[str, Any]:
        constraints = {
            "grammar": {"grammar": self.grammar},
            "schema": {
                "response_format": {"type": "json_schema", "json_schema": {"name": "repair", "schema": self.schema}}
            },
            "free": {},
        }
        messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": self.text}]
        return {"messages": messages, "temperature": 0, "max_tokens": 100, **constraints[mode]}

    def share_right(self, reply: str) -> float | None:
        """None if the reply is not valid."""
        try:
            answer = json.loads(reply)
        except ValueError:
            return None
        if not Draft202012Validator(self.schema).is_valid(answer):
            return None
        return mean(answer[field] == value for field, value in self.truth.items())


async def measure(url: str, questions: list[Question], mode: str, clients: int) -> dict[str, float]:
    turns = asyncio.Semaphore(clients)
    async with httpx.AsyncClient(base_url=url, timeout=None, trust_env=False) as client:
        model = (await client.get("/models")).raise_for_status().json()["data"][0]["id"]

        async def ask(question: Question) -> tuple[int, float | None]:
            async with turns:
                response = await client.post("/chat/completions", json={"model": model, **question.body(mode)})
            reply = response.raise_for_status().json()
            return reply["usage"]["completion_tokens"], question.share_right(reply["choices"][0]["message"]["content"])

        began = perf_counter()
        tokens, shares = zip(*await asyncio.gather(*map(ask, questions)), strict=True)
        seconds = perf_counter() - began
    return {
        "valid replies/s": sum(share is not None for share in shares) / seconds,
        "tokens/s": sum(tokens) / seconds,
        "fields right": mean(share or 0 for share in shares),
    }


Results = dict[tuple[str, int, str], dict[str, float]]
"""By mode, clients and server."""


def plot(results: Results, path: str) -> None:
    from matplotlib import pyplot

    modes, counts, servers = (list(dict.fromkeys(column)) for column in zip(*results, strict=True))
    figure, [panels] = pyplot.subplots(
        1, len(modes), figsize=(4.5 * len(modes), 3.4), squeeze=False, layout="constrained"
    )
    for panel, mode in zip(panels, modes, strict=True):
        measure = "tokens/s" if mode == "free" else "valid replies/s"
        bars = {server: [results[mode, count, server][measure] for count in counts] for server in servers}
        width = 0.8 / len(servers)
        for index, (server, heights) in enumerate(bars.items()):
            places = [place + (index - (len(servers) - 1) / 2) * width for place in range(len(counts))]
            panel.bar_label(panel.bar(places, heights, width, label=server), fmt="%.3g", fontsize=7)
        panel.set(title=f"{mode}: {measure}", xlabel="clients", xticks=range(len(counts)), xticklabels=counts)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(servers), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--modes", nargs="+", choices=["grammar", "schema", "free"], default=["grammar", "free"])
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--requests", type=int, default=8, help="in a round; at least two for each client")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--filler-tokens", type=int, default=0, help="makes each prompt about so much longer")
    parser.add_argument("--seed", type=int, help="by default a new one, so that no cache knows the prompts")
    parser.add_argument("--plot", metavar="FILE", help="draws the result, with matplotlib")
    arguments = parser.parse_args()
    if not all("=" in server for server in arguments.servers):
        parser.error("a server is given as NAME=URL")
    urls = dict(server.split("=", 1) for server in arguments.servers)
    rng = random.Random(secrets.randbits(32) if arguments.seed is None else arguments.seed)

    for url in urls.values():
        asyncio.run(measure(url, [Question.make(rng, 0)], arguments.modes[0], 1))  # warms it up
    rounds = defaultdict(list)
    for mode, clients, _ in product(arguments.modes, arguments.clients, range(arguments.rounds)):
        questions = [Question.make(rng, arguments.filler_tokens) for _ in range(max(arguments.requests, 2 * clients))]
        for name, url in urls.items():
            rounds[mode, clients, name].append(asyncio.run(measure(url, questions, mode, clients)))
    results = {key: {name: median(run[name] for run in runs) for name in runs[0]} for key, runs in rounds.items()}

    table = Table("mode", "clients", "server", *next(iter(results.values())))
    for key, figures in results.items():
        table.add_row(*map(str, key), *(f"{figure:.3g}" for figure in figures.values()))
    show(table)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
