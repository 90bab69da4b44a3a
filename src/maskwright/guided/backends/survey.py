"""Tests how each backend enforces a constraint, by sampling texts from its masks and validating them."""

import random
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from maskwright.guided.backends import BACKENDS, installed_backends, load_backend
from maskwright.guided.backends.judge import judge
from maskwright.guided.backends.library import LibraryBackend
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.constraints import Constraint
from maskwright.guided.errors import BackendUnavailable, CompilerUnavailable, ConstraintError, blaming
from maskwright.guided.masks import allowed
from maskwright.guided.protocol import Backend, Closes, Guide
from maskwright.guided.validation import InvalidText, Unchecked
from maskwright.guided.vocabulary import Vocabulary

Outcome = Literal["enforces", "narrows", "ignores", "refuses", "untested", "unavailable"]

_TEXTS = 100
_TEXT_TOKENS = 600
_DRAWING_S = 3.0
_FINDINGS = 3


class Finding(NamedTuple):
    message: str
    path: str | None = None
    text: str | None = None
    """An example text."""


@dataclass(frozen=True)
class Report:
    backend: str
    outcome: Outcome
    findings: tuple[Finding, ...]
    compile_ms: float | None = None
    texts_checked: int = 0


def character_vocabulary(constraint: Constraint) -> Vocabulary:
    """A vocabulary for use without a model: every byte, and each non-ASCII character in the constraint."""
    characters = sorted(char.encode() for char in set(repr(constraint)) if not char.isascii())
    return Vocabulary([None, *(bytes([byte]) for byte in range(256)), *characters], stop_ids=[0])


def survey(
    constraint: Constraint, vocabulary: Vocabulary, settings: CompileSettings, names: Iterable[str] = ()
) -> list[Report]:
    """A report for each of `names`, by default for all backends."""
    names = list(dict.fromkeys(names or (*BACKENDS, *installed_backends())))
    reports: dict[str, Report] = {}
    backends: dict[str, Backend] = {}
    for name in names:  # load all before compiling, so that their workers start in parallel
        try:
            backends[name] = load_backend(name, vocabulary, settings)
        except (BackendUnavailable, CompilerUnavailable) as error:
            reports[name] = Report(name, "unavailable", (Finding(str(error)),))
    texts = _Texts(vocabulary)
    try:
        valid = texts.draw(load_backend("native", vocabulary).compile(constraint), is_plain=True)
    except ConstraintError:
        valid = []
    for name, backend in backends.items():
        reports[name] = _report(name, backend, constraint, texts, valid)
    return [reports[name] for name in names]


def _report(name: str, backend: Backend, constraint: Constraint, texts: "_Texts", valid: list[list[int]]) -> Report:
    start = time.perf_counter()
    try:
        with blaming(name):
            if isinstance(backend, LibraryBackend):
                backend.workers.wait_until_warm()
                start = time.perf_counter()
            guide = backend.compile(constraint)
            took_ms = _ms_since(start)
            drawn = [texts.spell(tokens) for tokens in texts.draw(guide)]
            lost = _shortest_refused(guide, valid)
    except ConstraintError as error:
        return Report(name, "refuses", (Finding(error.reason, error.path or None),), _ms_since(start))
    except CompilerUnavailable as error:
        return Report(name, "unavailable", (Finding(str(error)),))
    try:
        faults = list(_faults(constraint, drawn))[:_FINDINGS]
    except Unchecked as reason:
        return Report(
            name, "untested", (Finding(f"it compiles, but the final check could not run: {reason}"),), took_ms
        )
    if faults:
        return Report(name, "ignores", tuple(faults), took_ms, len(drawn))
    narrowings = [Finding(note) for note in getattr(guide, "notes", ())]
    if lost is not None:
        narrowings.append(Finding("it refuses a valid text", text=texts.spell(lost)))
    if not narrowings and not drawn:
        return Report(name, "untested", (Finding("it compiles, but no text drawn from it came to an end"),), took_ms)
    return Report(name, "narrows" if narrowings else "enforces", tuple(narrowings), took_ms, len(drawn))


def _ms_since(start: float) -> float:
    return round((time.perf_counter() - start) * 1000, 1)


def _shortest_refused(guide: Guide, texts: list[list[int]]) -> list[int] | None:
    deadline = time.monotonic() + _DRAWING_S
    for tokens in sorted(texts, key=len):
        matcher = guide.matcher()
        if not (all(map(matcher.advance, tokens)) and matcher.is_complete):
            return tokens
        if time.monotonic() > deadline:
            break
    return None


def _faults(constraint: Constraint, texts: list[str]) -> Iterator[Finding]:
    """The shortest invalid text of each kind."""
    kinds = set()
    for text in sorted(texts, key=len):
        try:
            judge(constraint, text)
        except InvalidText as fault:
            kind = tuple(re.findall(r"(?<= )[a-z]{2,}(?= |$)", str(fault))[-2:])  # the message's last two words
            if kind not in kinds:
                kinds.add(kind)
                yield Finding(f"it allows an invalid text: {fault}", text=text)


class _Texts:
    """Samples texts with a fixed seed, preferring single-character tokens."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._printable = self._where(lambda piece: len(piece) == 1 and b" " <= piece <= b"~")
        self._plain = self._printable & ~self._where(lambda piece: piece == b"\\")
        self._closers = self._where(lambda piece: piece in (b'"', b"]", b"}", b",", b")"))
        self._whole = self._where(lambda piece: "\ufffd" not in piece.decode(errors="replace"))
        self._any = self._where(bool)

    def draw(self, guide: Guide, is_plain: bool = False) -> list[list[int]]:
        """Samples complete texts. `is_plain` avoids escapes: a guide may omit those and still allow every value."""
        rng, deadline = random.Random(0), time.monotonic() + _DRAWING_S
        texts = (self._walk(guide, rng, is_plain, deadline) for _ in range(_TEXTS))
        return [tokens for tokens in texts if tokens is not None]

    def spell(self, tokens: list[int]) -> str:
        return self._vocabulary.decode(tokens).decode(errors="replace")

    def _where(self, test: Callable[[bytes], bool]) -> np.ndarray:
        return np.array([piece is not None and test(piece) for piece in self._vocabulary.tokens])

    def _walk(self, guide: Guide, rng: random.Random, is_plain: bool, deadline: float) -> list[int] | None:
        matcher, haste = guide.matcher(), rng.choice((0.1, 0.3, 0.6))
        tokens: list[int] = []
        while len(tokens) < _TEXT_TOKENS and time.monotonic() < deadline:
            may_come = allowed(matcher.mask(), self._vocabulary.size)
            is_hasty = rng.random() < haste
            if matcher.is_complete and (is_hasty or not (may_come & self._any).any()):
                return tokens
            kinds = [*[self._closers] * is_hasty, self._plain if is_plain else self._printable, self._whole, self._any]
            if not is_plain and rng.random() < 0.1:  # some texts need an unprintable or non-ASCII character to end
                kinds = [self._whole & ~self._printable, *kinds]
            options = next((found for kind in kinds if (found := np.flatnonzero(may_come & kind).tolist())), None)
            if options is None:
                raise ConstraintError(f"it compiles, but allows no token after {self.spell(tokens)[-60:]!r}")
            if isinstance(matcher, Closes) and len(tokens) > _TEXT_TOKENS // 3:
                options = matcher.finishing_tokens()[:1] or options
            tokens.append(rng.choice(options))
            matcher.advance(tokens[-1])
        return None
