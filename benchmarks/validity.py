"""Counts the replies that are valid for their schema under a tight budget, on OpenAI-compatible servers.

    python benchmarks/validity.py FOLDER URL [URL...] --max-tokens 32 128

FOLDER is `maskbench/data` of github.com/guidance-ai/jsonschemabench, and a URL ends in `/v1`. Schemas are taken at even
steps through the folder. The `jsonschema` library judges each reply.
"""

import argparse
import asyncio
import json
from collections import Counter
from pathlib import Path
from typing import Any

import httpx
from jsonschema.validators import validator_for
from referencing import Registry
from rich import print as show
from rich.table import Table

OUTCOMES = VALID, CUT, INVALID, REFUSED, FAILED = "valid", "cut off", "invalid", "refused", "server error"
PROMPT = "Write a realistic example record as JSON."
CONCURRENCY = 16


def judge(schema: Any, response: httpx.Response) -> str:
    if response.is_error:
        return REFUSED if response.is_client_error else FAILED
    choice = response.json()["choices"][0]
    try:
        value = json.loads(choice["message"]["content"] or "")
    except ValueError:
        return CUT if choice["finish_reason"] == "length" else INVALID
    return VALID if validator_for(schema)(schema, registry=Registry()).is_valid(value) else INVALID


async def outcomes(url: str, schemas: list[Any], max_tokens: int) -> Counter[str]:
    limits = httpx.Limits(max_connections=CONCURRENCY)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=None, trust_env=False) as http:
        model = (await http.get("/models")).json()["data"][0]["id"]

        async def ask(schema: Any) -> str:
            body = {
                "model": model,
                "messages": [{"role": "user", "content": PROMPT}],
                "response_format": {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}},
                "max_tokens": max_tokens,
                "temperature": 0,
            }
            try:
                return judge(schema, await http.post("/chat/completions", json=body))
            except httpx.TransportError:
                return FAILED

        return Counter(await asyncio.gather(*map(ask, schemas)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("urls", nargs="+", metavar="url")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--max-tokens", type=int, nargs="+", default=[32, 128])
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.json"))
    if not files:
        parser.error(f"{arguments.folder} holds no .json files")
    files = files[:: max(len(files) // arguments.count, 1)][: arguments.count]
    schemas = [json.loads(file.read_bytes())["schema"] for file in files]

    table = Table(f"{len(schemas)} schemas", "max_tokens", *OUTCOMES)
    for max_tokens in arguments.max_tokens:
        for url in arguments.urls:
            counts = asyncio.run(outcomes(url, schemas, max_tokens))
            table.add_row(url, str(max_tokens), *(str(counts[outcome]) for outcome in OUTCOMES))
    show(table)


if __name__ == "__main__":
    main()
