"""Cuts a folder of documents into passages, and finds those that bear on a question."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from openai import OpenAI

SUFFIXES = (".md", ".rst", ".txt")
PASSAGE_CHARS = 800  # the embedding model reads 256 tokens
BATCH_SIZE = 64
NUM_CANDIDATES, MAX_PASSAGES = 20, 3

_PARAGRAPH = re.compile(r"\S.*(?:\n.*\S.*)*")
_HEADING = re.compile(r"#+ .*")
_PIECE = re.compile(
    "|".join(rf"\S.{{0,{PASSAGE_CHARS - 1}}}{end}" for end in (r"\Z", r"(?<=[.!?])(?=\s)", r"(?<=\S)(?=\s)", "")),
    re.DOTALL,
)
"""As much of a paragraph as fits in a passage: all of it, or else whole sentences, or else whole words."""


class Passage(NamedTuple):
    file: str
    start: int
    """The offset of `text` in the file, in characters."""
    text: str


def read_passages(folder: Path) -> list[Passage]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    passages = [Passage(path.relative_to(folder).as_posix(), *piece) for path in paths for piece in _cut(_read(path))]
    if not passages:
        raise ValueError(f"{folder} is not a folder with text in {', '.join(SUFFIXES)} files")
    return passages


def _read(path: Path) -> str:
    """Keeps the line endings as they are, so that offsets count them."""
    data = path.read_bytes()
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text") from None


def _cut(text: str) -> Iterator[tuple[int, str]]:
    for paragraph in _PARAGRAPH.finditer(text):
        for piece in _PIECE.finditer(paragraph[0].rstrip()):
            if any(map(str.isalnum, piece[0])) and not _HEADING.fullmatch(piece[0]):  # the others answer nothing
                yield paragraph.start() + piece.start(), piece[0]


class Index:
    def __init__(self, client: OpenAI, passages: list[Passage]) -> None:
        self._client, self._passages = client, passages
        texts = [passage.text for passage in passages]
        self._vectors = np.vstack([self._embed(texts[at : at + BATCH_SIZE]) for at in range(0, len(texts), BATCH_SIZE)])

    def search(self, question: str) -> dict[Passage, float]:
        """The best passage and any that are nearly as good, with their relevance. More distract a small model."""
        nearest = np.argsort(-self._vectors @ self._embed([question])[0])[:NUM_CANDIDATES]
        candidates = [self._passages[row] for row in nearest]
        documents = [passage.text for passage in candidates]
        results = self._post("/rerank", query=question, documents=documents, top_n=MAX_PASSAGES)["results"]
        cutoff = results[0]["relevance_score"] / 2
        return {candidates[each["index"]]: score for each in results if (score := each["relevance_score"]) >= cutoff}

    def _embed(self, texts: list[str]) -> NDArray[np.float64]:
        vectors = np.array([each["embedding"] for each in self._post("/embeddings", input=texts)["data"]])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _post(self, route: str, **body: Any) -> Any:
        """Names no model, so the server uses the one that it has for the route."""
        return self._client.post(route, body={**body, "truncate_prompt_tokens": -1}, cast_to=object)
