"""Answers questions from a folder of documents, with citations that cannot be made up.

python examples/rag/ask.py "Who designed the lighthouse?" [--documents FOLDER] [--model MODEL]
"""

import argparse
import json
from pathlib import Path
from typing import Any

from retrieval import Index, Passages, read_passages

import maskwright as mw

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DOCUMENTS = Path(__file__).parent / "documents"
SAMPLING = {"temperature": 0, "max_tokens": 200}

INSTRUCTIONS = (
    "Answer the question from the passages. Reply with one JSON object and nothing else. "
    '"answer" is a short answer. "quotes" lists one or two sentences that hold the answer, each copied exactly as '
    '"text", with the id of its passage as "source". "sources" lists the ids that you quoted, each once.'
)
EXAMPLE_PASSAGES = {
    "bakery.md#2": "The bakery is on Mill Lane. It opens at six every morning. Rye bread is baked on Fridays.",
    "pool.md#1": "The swimming pool is 25 metres long. It is closed in January.",
}
EXAMPLE_QUESTION = "When does the bakery open?"
EXAMPLE_REPLY = {
    "answer": "At six every morning.",
    "quotes": [{"text": "It opens at six every morning.", "source": "bakery.md#2"}],
    "sources": ["bakery.md#2"],
}


def schema_for(quotable: dict[str, list[str]]) -> dict[str, Any]:
    """`quotable` has the texts that may be quoted from each source.

    A quote's text comes before its source, so the text decides the source and the model need not track ids.
    """
    quotes = [record(text=span_of(texts), source={"const": name}) for name, texts in quotable.items()]
    reply = record(
        answer={"type": "string", "minLength": 1, "maxLength": 300},
        quotes={"type": "array", "items": {"anyOf": quotes}, "minItems": 1, "maxItems": 2},
        sources={"type": "array", "items": {"enum": list(quotable)}, "uniqueItems": True, "minItems": 1},
    )
    return reply | {"allOf": [listed_only_if_quoted(name) for name in quotable]}


def span_of(texts: list[str]) -> dict[str, Any]:
    """One letter is a verbatim quote too, hence the least length."""
    return {"type": "string", "x-quote-from": texts, "minLength": min(20, max(map(len, texts)))}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def listed_only_if_quoted(name: str) -> dict[str, Any]:
    """Either some quote is from this source, or `sources` leaves it out."""
    quoted = {"quotes": {"contains": {"properties": {"source": {"const": name}}}}}
    unlisted = {"sources": {"items": {"not": {"const": name}}}}
    return {"anyOf": [{"properties": quoted}, {"properties": unlisted}]}


def conversation(question: str, passages: Passages) -> list[dict[str, str]]:
    def asking(question: str, passages: Passages) -> str:
        return "".join(f"[{name}] {text}\n\n" for name, text in passages.items()) + f"Question: {question}"

    return [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": asking(EXAMPLE_QUESTION, EXAMPLE_PASSAGES)},
        {"role": "assistant", "content": json.dumps(EXAMPLE_REPLY)},
        {"role": "user", "content": asking(question, passages)},
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer questions from a folder of documents, with verbatim quotes.")
    parser.add_argument("questions", nargs="*", metavar="QUESTION", default=["Who designed the lighthouse?"])
    parser.add_argument("--documents", type=Path, default=DOCUMENTS, metavar="FOLDER")
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    try:
        index = Index(read_passages(arguments.documents))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    with mw.LLM(arguments.model) as llm:
        for question in arguments.questions:
            passages = index.search(question)
            # Free to quote any of the passages, a small model mostly picks a sentence beside the point.
            schema = schema_for(index.highlights(question, passages))
            reply = llm.chat(conversation(question, passages), mw.JsonSchema(schema), **SAMPLING)
            print(json.dumps({"question": question, **(reply.parsed or {"cut": reply.text})}, indent=2))


if __name__ == "__main__":
    main()
