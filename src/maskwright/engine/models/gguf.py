"""Finds the GGUF file that a model's name stands for: a path, or `REPO:QUANT` on the hub."""

import re
from functools import cache
from pathlib import Path

from huggingface_hub import list_repo_files, snapshot_download

_ON_HUB = re.compile(r"(?P<repo>[\w.-]+/[\w.-]+):(?P<quant>[\w.-]+)")
_SPLIT = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
_MERGE_ADVICE = "a GGUF file in several parts must first be joined, with llama-gguf-split --merge"


def is_gguf(model: str) -> bool:
    return not Path(model).is_dir() and (model.lower().endswith(".gguf") or bool(_ON_HUB.fullmatch(model)))


@cache
def find_gguf(model: str, revision: str | None) -> Path:
    """Downloads the file if it is on the hub. Raises `ValueError` or `OSError`."""
    match = _ON_HUB.fullmatch(model)
    path = _download(match["repo"], match["quant"], revision) if match else Path(model)
    if _SPLIT.search(path.name):
        raise ValueError(_MERGE_ADVICE)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("it is not a GGUF file")
    return path


def _download(repo: str, quant: str, revision: str | None) -> Path:
    """`quant` ends the file's name, in any letter case, or is the whole name."""
    name = "".join(f"[{char.lower()}{char.upper()}]" for char in quant.removesuffix(".gguf") + ".gguf")
    patterns, projectors = [name, f"*[-._/]{name}"], "*mmproj*"
    folder = Path(snapshot_download(repo, revision=revision, allow_patterns=patterns, ignore_patterns=projectors))
    found = [path for path in folder.rglob("*") if any(map(path.match, (name, f"*[-._]{name}")))]
    if found := [path for path in found if not path.match(projectors)]:
        return min(found, key=lambda path: len(path.name))
    files = [file for file in list_repo_files(repo, revision=revision) if file.lower().endswith(".gguf")]
    if any(quant.lower() in file.lower() and _SPLIT.search(file) for file in files):
        raise ValueError(_MERGE_ADVICE)
    raise ValueError(f"{repo} has no GGUF file for {quant}; it has: {', '.join(files) or 'none'}")
