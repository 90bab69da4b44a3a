"""Counts the example's right answers, quotes and refusals to answer.

python examples/rag/measure.py [QUESTIONS.json] [--documents FOLDER]

The file maps each question to a word that a right answer holds, or to null if the documents do not say.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from ask import DOCUMENTS, MIN_PROBABILITY, Reader


def score(reply: dict[str, Any], word: str | None) -> dict[str, bool]:
    quote = reply["quote"]
    if word is None:
        return {"Unanswerable: says so": quote is None}
    return {
        "Answerable: answers": quote is not None,
        "The answer is right": quote is not None and word in reply["answer"],
        "The quote holds the answer": quote is not None and word in quote["text"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the example on questions with known answers.")
    parser.add_argument("questions", nargs="?", type=Path, default=Path(__file__).with_name("questions.json"))
    parser.add_argument("--documents", type=Path, default=DOCUMENTS, metavar="FOLDER")
    parser.add_argument("--min-probability", type=float, default=MIN_PROBABILITY)
    arguments = parser.parse_args()
    reader = Reader(arguments.documents, arguments.min_probability)
    outcomes, lengths = defaultdict(list), []
    for question, word in json.loads(arguments.questions.read_bytes()).items():
        reply = reader.answer(question)
        print(question, reply, file=sys.stderr)
        lengths += [len(reply["quote"]["text"])] if reply["quote"] else []
        for name, outcome in score(reply, word).items():
            outcomes[name].append(outcome)
    for name, each in outcomes.items():
        print(f"{name}: {sum(each)} of {len(each)}")
    print(f"Characters in a quote, on average: {sum(lengths) / max(len(lengths), 1):.0f}")


if __name__ == "__main__":
    main()
