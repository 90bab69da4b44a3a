"""Answers questions from a folder of documents, with a quote that cannot be made up. docs/rag.md starts the server.

python examples/rag/ask.py "Who designed the lighthouse?" [--documents FOLDER]
"""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from openai import APIError, OpenAI
from retrieval import Index, Passage, read_passages

DOCUMENTS = Path(__file__).parent / "documents"
MIN_PROBABILITY, SURE_RELEVANCE = 0.05, 0.9  # chosen on questions.json, for the models in docs/rag.md
NO_ANSWER = {"answer": "The documents do not say.", "quote": None}


class Reader:
    def __init__(self, folder: Path, min_probability: float = MIN_PROBABILITY) -> None:
        passages = read_passages(folder)
        self._client = OpenAI(
            base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
            api_key=os.environ.get("OPENAI_API_KEY", "unused"),
        )
        self._model = self._client.models.list().data[0].id
        self._index = Index(self._client, passages)
        self._min_probability = min_probability

    def answer(self, question: str) -> dict[str, Any]:
        """Asks for the answer first. Asked for a sentence, a small model often copies one beside the point."""
        relevance = self._index.search(question)
        passages = list(relevance)
        answer, field = self._quote(question, passages, "answer", {"x-quote-unit": "word", "maxLength": 200})
        passage = passages[field["source"]["passage"]]
        # The mask leaves only words of the passages. If none is the answer, the model finds them all improbable.
        if field["probability"] < self._min_probability and relevance[passage] < SURE_RELEVANCE:
            return NO_ANSWER
        holds_answer = {"x-quote-unit": "sentence", "pattern": re.escape(answer)}
        text, field = self._quote(f'Which one sentence has the words "{answer}"?', [passage], "sentence", holds_answer)
        start, end = (passage.start + field["source"][edge] for edge in ("start", "end"))
        return {"answer": answer, "quote": {"text": text, "file": passage.file, "start": start, "end": end}}

    def _quote(self, question: str, passages: list[Passage], key: str, keywords: dict[str, Any]) -> tuple[str, Any]:
        """The quote that the model writes under `key`, and its entry in `fields`."""
        texts = [passage.text for passage in passages]
        quote = {"type": "string", "x-quote-from": texts, **keywords}
        schema = {"type": "object", "properties": {key: quote}, "required": [key]}
        [choice] = self._client.chat.completions.create(
            model=self._model,
            messages=[
                {"role": "system", "content": "Answer the question from the passage, as JSON."},
                {"role": "user", "content": "\n\n".join([*texts, f"Question: {question}"])},
            ],
            response_format={"type": "json_schema", "json_schema": {"name": key, "schema": schema}},
            temperature=0,
            extra_body={"guided_options": {"fields": True}},
        ).choices
        return json.loads(choice.message.content)[key], choice.fields[f"/{key}"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer questions from a folder of documents, with verbatim quotes.")
    parser.add_argument("questions", nargs="*", metavar="QUESTION", default=["Who designed the lighthouse?"])
    parser.add_argument("--documents", type=Path, default=DOCUMENTS, metavar="FOLDER")
    parser.add_argument("--min-probability", type=float, default=MIN_PROBABILITY, help="0 always answers")
    arguments = parser.parse_args()
    try:
        reader = Reader(arguments.documents, arguments.min_probability)
    except (OSError, ValueError, APIError) as error:
        parser.error(str(error))
    for question in arguments.questions:
        print(json.dumps({"question": question, **reader.answer(question)}, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
