"""Counts valid replies and true quotes, with and without the constraint, on the same prompts.

python examples/rag/measure.py [--model MODEL] [--temperature T]
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema
from ask import DOCUMENTS, MODEL, SAMPLING, conversation, schema_for
from retrieval import Index, Passages, read_passages

import maskwright as mw

QUESTIONS: dict[str, str] = json.loads((Path(__file__).parent / "questions.json").read_text(encoding="utf-8"))
"""Each question, with a word that a right answer holds."""


def first_object(text: str) -> dict[str, Any]:
    """Forgives prose and code fences around the JSON, as a careful client would."""
    try:
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except ValueError:
        return {}


def score(text: str, passages: Passages, word: str) -> dict[str, int]:
    """`jsonschema` does not know `x-quote-from`, so validity is counted apart from the truth of the quotes."""
    reply = first_object(text)
    listed = reply.get("quotes")
    quotes = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    spans = [(str(each.get("text") or "\0"), passages.get(str(each.get("source")), "")) for each in quotes]
    schema = schema_for({name: [passage] for name, passage in passages.items()})
    return {
        "Replies": 1,
        "Replies that hold a JSON object": bool(reply),
        "Valid replies": jsonschema.Draft202012Validator(schema).is_valid(reply),
        "Quotes": len(spans),
        "Quotes found in some passage": sum(any(span in each for each in passages.values()) for span, _ in spans),
        "Quotes found in the passage that they cite": sum(span in source for span, source in spans),
        "Replies with a true quote that holds the answer": any(word in span in source for span, source in spans),
        "Right answers": word.lower() in str(reply.get("answer", "") if reply else text).lower(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare replies with and without the constraint.")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--temperature", type=float, default=0)
    arguments = parser.parse_args()
    index = Index(read_passages(DOCUMENTS))
    found = [index.search(question) for question in QUESTIONS]
    conversations = list(map(conversation, QUESTIONS, found))
    schemas = [mw.JsonSchema(schema_for(each)) for each in map(index.highlights, QUESTIONS, found)]
    sampling = SAMPLING | {"temperature": arguments.temperature}
    totals: list[Counter[str]] = []
    with mw.LLM(arguments.model, seed=0) as llm:
        for constraints in (None, schemas):
            totals.append(Counter())
            replies = llm.chat(conversations, constraints, **sampling)
            for reply, passages, word in zip(replies, found, QUESTIONS.values(), strict=True):
                print(repr(reply.text), file=sys.stderr)
                totals[-1].update(score(reply.text, passages, word))
    print("| | Unconstrained | Constrained |\n|---|---|---|")
    for name in totals[0]:
        print(f"| {name} | {int(totals[0][name])} | {int(totals[1][name])} |")


if __name__ == "__main__":
    main()
