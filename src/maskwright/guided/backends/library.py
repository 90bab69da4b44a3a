"""Base classes for third-party backends: the compile pipeline and the matcher protocol."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, ClassVar

from maskwright.guided.backends.schemas import refuse_unknown
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.backends.worker import Workers
from maskwright.guided.constraints import Constraint, JsonSchema
from maskwright.guided.errors import ConstraintError, blaming
from maskwright.guided.masks import Mask, mask_of
from maskwright.guided.protocol import Matcher
from maskwright.guided.vocabulary import Vocabulary
from maskwright.version import __version__

logger = logging.getLogger(__name__)

Source = dict[str, Any]
"""A constraint in a library's input format, as JSON data. Masks depend only on it and the vocabulary."""

MAX_BLANKS = 12
"""The longest run of `"bounded"` whitespace, for libraries that can only limit its length."""

_WORTH_STORING_S = 0.01


class LibraryAdapter(ABC):
    """Adapts one library to one vocabulary. The server and each worker have their own instance."""

    distribution: ClassVar[str]
    options: ClassVar[Mapping[str, tuple[object, ...]]]
    """The supported values of each `JsonSchema` option that is only partly supported. The first is the default."""
    takes_whitespace_pattern: ClassVar[bool] = False
    follows_ids: ClassVar[bool] = True
    """Whether the library resolves or refuses a `$ref` to an `$id`, rather than ignoring it."""
    needless_imports: ClassVar[tuple[str, ...]] = ()
    """The library's optional imports, which a worker blocks in order to start faster."""

    @abstractmethod
    def __init__(self, vocabulary: Vocabulary) -> None: ...

    @abstractmethod
    def translate(self, constraint: Constraint) -> Source:
        """Converts the constraint, refusing what the library would ignore. It must be cheap: no limits apply."""

    @abstractmethod
    def build(self, source: Source) -> bytes:
        """Compiles `source` and serialises the result. It runs in a worker."""

    @abstractmethod
    def load(self, built: bytes) -> "LibraryGuide": ...


@dataclass(frozen=True)
class LibraryGuide:
    matcher: Callable[[], Matcher]
    nbytes: int


class LibraryBackend:
    """Translates a constraint, then loads it from the disk cache or compiles it in a worker."""

    def __init__(
        self, name: str, adapter: type[LibraryAdapter], vocabulary: Vocabulary, settings: CompileSettings
    ) -> None:
        self._name = name
        self.workers = Workers(name, adapter, vocabulary, settings)  # first, so its imports overlap with ours
        self._adapter = adapter(vocabulary)
        self._disk = settings.disk
        self._disk_key = (__version__, name, version(adapter.distribution), vocabulary.fingerprint)

    def compile(self, constraint: Constraint) -> LibraryGuide:
        if not isinstance(constraint, Constraint):
            raise TypeError(f"expected a JsonSchema, Regex, Choice or Grammar, not {type(constraint).__name__}")
        with blaming(self._name):
            if isinstance(constraint, JsonSchema):
                refuse_unknown(self._name, constraint.schema, self._adapter.follows_ids)
                constraint = self._with_offered_options(constraint)
            source = self._adapter.translate(constraint)
            key = (*self._disk_key, json.dumps(source))
            if self._disk and (built := self._disk.get(key)) is not None:
                logger.info("%s read constraint %.12s from the disk", self._name, constraint.key)
                return self._adapter.load(built)
            start = time.perf_counter()
            built = self.workers.build(source)
            if self._disk and time.perf_counter() - start > _WORTH_STORING_S:
                self._disk.put(key, built)
            return self._adapter.load(built)

    def close(self) -> None:
        self.workers.close()

    def _with_offered_options(self, constraint: JsonSchema) -> JsonSchema:
        if constraint.whitespace_pattern is not None and not self._adapter.takes_whitespace_pattern:
            raise ConstraintError(f"{self._name} lacks whitespace_pattern: leave it out, or use native or outlines")
        for option, offered in self._adapter.options.items():
            if (value := getattr(constraint, option)) not in offered:
                if option in constraint.asked:
                    raise ConstraintError(f"{self._name} lacks {option}={value!r}: leave it out, or use native")
                constraint = constraint.with_defaults(**{option: offered[0]})
        return constraint


class LibraryMatcher(ABC):
    """Handles stop tokens, special tokens and rejected tokens uniformly, since each library does so differently.

    A subclass sees only text tokens that its own mask allowed.
    """

    backend: ClassVar[str]

    def __init__(self, tokens: "TokenSets") -> None:
        self._tokens = tokens
        self._mask: Mask | None = None
        self._stops_seen = 0

    @abstractmethod
    def _allowed(self) -> Mask:
        """The library's mask. Bits of stop and special tokens are ignored."""

    @abstractmethod
    def _consume(self, token: int) -> None: ...

    @abstractmethod
    def _accepts(self) -> bool: ...

    def mask(self) -> Mask:
        if self._mask is None:
            with blaming(self.backend):
                mask = self._tokens.stops if self._stops_seen else self._allowed() & self._tokens.texts
            self._mask = mask | self._tokens.stops if self.is_complete else mask
            self._mask.flags.writeable = False
        return self._mask

    def advance(self, token: int) -> bool:
        token = int(token)
        if not (0 <= token < self._tokens.vocabulary.size and self.mask()[token >> 5] >> (token & 31) & 1):
            return False
        self._mask = None
        if token in self._tokens.vocabulary.stop_ids:
            self._stops_seen += 1
        else:
            with blaming(self.backend):
                self._consume(token)
        return True

    @property
    def is_complete(self) -> bool:
        with blaming(self.backend):
            return self._accepts()


class RewindingMatcher(LibraryMatcher):
    """A matcher for libraries that support rollback."""

    @abstractmethod
    def _undo(self, tokens: int) -> None: ...

    def rollback(self, tokens: int) -> None:
        stops = min(tokens, self._stops_seen)
        if tokens > stops:
            with blaming(self.backend):
                self._undo(tokens - stops)
        self._stops_seen -= stops
        self._mask = None


class TokenSets:
    """The masks of a vocabulary's text tokens and of its stop tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.texts = self.mask_of(token for token, piece in enumerate(vocabulary.tokens) if piece)
        self.stops = self.mask_of(vocabulary.stop_ids)

    def mask_of(self, tokens: Iterable[int]) -> Mask:
        return mask_of(tokens, self.vocabulary.size)
