"""Compiles a host's constraints for its tokenizer."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from maskwright.fsm_cache import CacheKey, GuideCache
from maskwright.guided import Constraint, JsonSchema, Vocabulary
from maskwright.guided.backends.native import NativeBackend, NativeGuide
from maskwright.guided.backends.offload import OffloadingBackend
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.compiler.limits import NotQuick, quickly

_CACHE_BYTES = 256 << 20


class Compiler:
    """Thread-safe. Raises `ValueError` for a tokenizer that `Vocabulary` cannot read."""

    def __init__(self, tokenizer: Any, vocab_size: int, stop_ids: Iterable[int] | None = None) -> None:
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer, vocab_size, stop_ids)
        self._native = NativeBackend(self.vocabulary)
        self._offloading = OffloadingBackend(self._native, self.vocabulary, CompileSettings())
        self._cache: GuideCache[NativeGuide] = GuideCache(_CACHE_BYTES)
        self._checked: deque[str] = deque(maxlen=1024)

    def compile(self, constraint: Constraint) -> NativeGuide:
        key = CacheKey("native", "", constraint.key)
        return self._cache.get(key, lambda: self._offloading.compile(constraint)).result()

    def check(self, constraint: Constraint) -> None:
        """Raises the `ConstraintError` that `compile` would, if a few milliseconds are enough to find it."""
        if constraint.key not in self._checked:
            with suppress(NotQuick), quickly():
                self._native.compile(constraint)
            self._checked.append(constraint.key)


def json_constraint(schema: Any, whitespace_pattern: str | None = None) -> JsonSchema:
    """`schema`, with the layout and key order that Maskwright's own server uses by default."""
    return JsonSchema(schema, key_order="auto", whitespace_pattern=whitespace_pattern)
