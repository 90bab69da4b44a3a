"""Cuts a folder of documents into passages, and finds those nearest to a question."""

import codecs
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SUFFIXES = (".md", ".rst", ".txt")
PASSAGE_CHARS = 800  # the embedder was trained on at most 256 tokens

Passages = dict[str, str]
"""Texts by their ids, such as `ferry.md#2` for the second passage of that file."""


def read_passages(folder: Path) -> Passages:
    passages = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            for number, passage in enumerate(_cut(_read(path)), 1):
                passages[f"{path.relative_to(folder).as_posix()}#{number}"] = passage
    if not passages:
        raise ValueError(f"{folder} is not a folder with text in {', '.join(SUFFIXES)} files")
    return passages


def _read(path: Path) -> str:
    is_utf16 = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return path.read_text("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text") from None


def _cut(text: str) -> Iterator[str]:
    """Paragraphs, each on one line, with long ones split. A heading alone answers nothing, so it is left out."""
    for paragraph in re.split(r"\n\s*\n", text):
        if not re.fullmatch(r"#+ .*", paragraph.strip()):
            yield from textwrap.wrap(" ".join(paragraph.split()), PASSAGE_CHARS, break_on_hyphens=False)


class Index:
    def __init__(self, passages: Passages) -> None:
        self._passages = list(passages.items())
        self._tokenizer = AutoTokenizer.from_pretrained(EMBEDDER)
        self._model = AutoModel.from_pretrained(EMBEDDER)
        texts = list(passages.values())
        self._vectors = torch.cat([self._embed(texts[start : start + 32]) for start in range(0, len(texts), 32)])

    def search(self, question: str, count: int = 3) -> Passages:
        """The nearest passages by cosine, best first."""
        return dict(self._passages[row] for row in self._nearest(question, self._vectors, count))

    def highlights(self, question: str, passages: Passages, count: int = 3) -> dict[str, list[str]]:
        """The nearest sentences of `passages`, under the ids of those that have any."""
        sentences = [(name, each) for name, text in passages.items() for each in re.split(r"(?<=[.!?]) ", text)]
        found: dict[str, list[str]] = {}
        for row in self._nearest(question, self._embed([sentence for _, sentence in sentences]), count):
            name, sentence = sentences[row]
            found.setdefault(name, []).append(sentence)
        return found

    def _nearest(self, question: str, vectors: torch.Tensor, count: int) -> list[int]:
        return (vectors @ self._embed([question])[0]).argsort(descending=True)[:count].tolist()

    @torch.inference_mode()
    def _embed(self, texts: list[str]) -> torch.Tensor:
        """The mean of each text's token vectors, scaled to length 1."""
        batch = self._tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
        tokens = self._model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(-1)
        return torch.nn.functional.normalize(tokens.sum(dim=1))
