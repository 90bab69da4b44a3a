"""Measures how right an OpenAI-compatible server's structured replies are, on a file of labelled cases.

    python benchmarks/quality.py http://127.0.0.1:8000/v1 benchmarks/quality_cases.jsonl

The file is JSON Lines, with the fields of `Case`. Decoding is greedy. A task's score is F1 over its values, so that a
made-up value costs as much as a missed one. docs/performance.md has the method and the figures.
"""

import argparse
import json
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, Literal

import httpx
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from maskwright.cli.errors import CommandError
from maskwright.cli.files import read_text
from maskwright.guided.pointers import pointer


class Case(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: str = "cases"
    messages: list[dict[str, Any]]
    json_schema: dict[str, Any] = Field(alias="schema")
    tool: dict[str, Any] | None = None
    """A name and a description. The schema is then that tool's parameters, and the model must call it."""
    truth: dict[str, list[Any]]
    """The accepted values of each top-level key, with null if it may be absent. A key that is not here must be."""
    match: Literal["equals", "contains"] = "equals"

    def body(self) -> dict[str, Any]:
        if self.tool is None:
            return {
                "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": self.json_schema}}
            }
        function = self.tool | {"parameters": self.json_schema}
        tools = [{"type": "function", "function": function}]
        return {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}

    def accepts(self, value: Any, label: Any) -> bool:
        if isinstance(label, str) and isinstance(value, int | float):  # a label saved from a spreadsheet is text
            return label.strip().casefold() == json.dumps(value)
        value, label = _letters(value), _letters(label)
        are_texts = isinstance(value, str) and isinstance(label, str)
        return label in value if self.match == "contains" and are_texts else bool(value == label)


@dataclass
class Marks:
    """One reply's. Null, `""` and `[]` are no value."""

    is_right: dict[str, bool] = field(default_factory=dict)
    """By JSON Pointer."""
    missed: int = 0

    @classmethod
    def of(cls, case: Case, record: dict[str, Any]) -> "Marks":
        marks = cls()
        for key in record | case.truth:
            value, labels = record.get(key), case.truth.get(key) or [None]
            if isinstance(labels[0], list):
                marks._add_items(case, key, value if isinstance(value, list) else [], list(labels[0]))
            elif value in (None, "", []):
                marks.missed += None not in labels
            else:
                marks.is_right[pointer([key])] = is_right = any(case.accepts(value, label) for label in labels)
                marks.missed += not is_right and None not in labels
        return marks

    def _add_items(self, case: Case, key: str, items: list[Any], unseen: list[Any]) -> None:
        for index, item in enumerate(items):
            found = [label for label in unseen if case.accepts(item, label)]
            self.is_right[pointer([key, index])] = bool(found)
            unseen = [label for label in unseen if label not in found]
        self.missed += len(unseen)


def _letters(value: Any) -> Any:
    return "".join(filter(str.isalnum, value.casefold())) if isinstance(value, str) else value


def read_cases(path: Path) -> dict[str, list[Case]]:
    """By task. Raises `CommandError`."""
    tasks = defaultdict(list)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                case = Case.model_validate_json(line.strip())
                tasks[case.task].append(case)
        except ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"{step}: " for step in first["loc"])
            raise CommandError(f"{path}:{number}: {place}{first['msg']} (each line must be one case)") from None
    if not tasks:
        raise CommandError(f"{path} has no cases")
    return tasks


def record_of(choice: dict[str, Any]) -> dict[str, Any]:
    message = choice["message"]
    text = message["tool_calls"][0]["function"]["arguments"] if message.get("tool_calls") else message["content"]
    try:
        record = json.loads(text or "")
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def score(cases: list[Case], choices: list[dict[str, Any]]) -> dict[str, Any]:
    """`auc`: the chance that a right value has a higher `probability` than a wrong one.

    `flagged` counts `value_overruled` among the `perfect` replies, which have every value right.
    """
    replies = [(Marks.of(case, record_of(choice)), choice) for case, choice in zip(cases, choices, strict=True)]
    values = [(is_right, choice, place) for marks, choice in replies for place, is_right in marks.is_right.items()]
    right, missed = sum(value[0] for value in values), sum(marks.missed for marks, _ in replies)
    chances: dict[bool, list[float]] = {True: [], False: []}
    for is_right, choice, place in values:
        if entry := choice.get("fields", {}).get(place):
            chances[is_right].append(entry["probability"])
    ranks = [0.5 if good == bad else float(good > bad) for good, bad in product(*chances.values())]
    perfect = [choice for marks, choice in replies if all(marks.is_right.values()) and not marks.missed]
    warnings = [choice.get("diagnostics", {}).get("warnings", []) for choice in perfect]
    return {
        "f1": round(2 * right / max(1, len(values) + right + missed), 3),
        "auc": round(mean(ranks), 3) if ranks else None,
        "right": right,
        "wrong": len(values) - right,
        "missed": missed,
        "perfect": len(perfect),
        "flagged": sum(any(warning["code"] == "value_overruled" for warning in each) for each in warnings),
    }


def measure(http: httpx.Client, tasks: dict[str, list[Case]], extra: dict[str, Any], clients: int) -> None:
    model = http.get("models").raise_for_status().json()["data"][0]["id"]

    def ask(case: Case) -> Any:
        body = {"model": model, "messages": case.messages, "temperature": 0, "max_tokens": 160, **case.body(), **extra}
        response = http.post("chat/completions", json=body)
        if response.is_error:
            raise CommandError(f"a case of {case.task!r} got {response.status_code}: {response.text[:300]}")
        return response.json()["choices"][0]

    scores = []
    with ThreadPoolExecutor(clients) as pool:
        for task, cases in tasks.items():
            scores.append(score(cases, list(pool.map(ask, cases))))
            print(json.dumps({"task": task, "cases": len(cases), **scores[-1]}), flush=True)
    print(json.dumps({"mean_f1": round(mean(each["f1"] for each in scores), 3)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the server's base URL, with /v1")
    parser.add_argument("cases", type=Path)
    parser.add_argument("--limit", type=int, help="the most cases of each task")
    parser.add_argument("--extra", type=json.loads, default={}, help="JSON fields for every request")
    parser.add_argument("--clients", type=int, default=8)
    arguments = parser.parse_args()
    try:
        tasks = {task: cases[: arguments.limit] for task, cases in read_cases(arguments.cases).items()}
        with httpx.Client(base_url=arguments.url, timeout=1800, trust_env=False) as http:
            measure(http, tasks, arguments.extra, arguments.clients)
    except (CommandError, httpx.HTTPError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
