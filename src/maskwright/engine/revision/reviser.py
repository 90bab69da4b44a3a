"""Follows a JSON reply as it is written, and edits its end."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import takewhile

from maskwright.engine.request import Decision
from maskwright.engine.revision import repairs
from maskwright.engine.revision.edit import Edit
from maskwright.engine.revision.grounding import SURE, Grounding
from maskwright.engine.revision.plan import RevisionPlan
from maskwright.engine.sequences.answer import Answer
from maskwright.guided.json_scanner import JsonScanner, Value
from maskwright.guided.outline import Outline

_PATIENCE = 3  # how often the mask may overrule one string before it is ended


class Reviser:
    """`apply` makes an edit and returns True, unless the guide refuses it. `ending` gives a shortest completion."""

    def __init__(
        self,
        plan: RevisionPlan,
        answer: Answer,
        tokens: Collection[bytes],
        apply: Callable[[Edit], bool],
        ending: Callable[[], bytes],
    ) -> None:
        self._plan, self._answer, self._apply, self._ending = plan, answer, apply, ending
        self._text, self._tokens = answer.text, tokens
        self._scanner = JsonScanner()
        self._scanner.is_done = True  # until a document's head is found
        self._outline = Outline()
        self._grounding: Grounding | None = None
        self._open_string: Value | None = None
        self._last_value: Value | None = None
        self._struggle = _Struggle()

    @property
    def held_from(self) -> int:
        """The offset from which the text may still be taken back, so that a stream must not send it yet."""
        container, value = self._scanner.container, self._open_string
        if self._grounding and container and self._grounding.is_tentative(container, value):
            return container.settled
        if value and repairs.may_need_scheme(value, self._outline, self._text):
            return value.start + 1
        return len(self._text) - (self._number_before_comma() is not None)

    def review(self) -> bool:
        """Reviews the text that is new since the last call. Returns whether it made an edit, which is then new text."""
        text, value = self._text, self._open_string
        if value and text.find(b'"', value.end) < 0:  # scanning a long string anew at each token would be quadratic
            self._open_string = value._replace(end=len(text))
            return False
        self._open_string = None
        while not self._scanner.is_done or self._find_document():
            if any(map(self._review_value, self._scanner.scan(text))):
                return True
            if not self._scanner.is_done:
                return self._review_end()
        return False

    def replaces(self, decision: Decision, piece: bytes) -> bool:
        """Returns True if the mask has misled the model, and an edit has taken the place of its next token, `piece`."""
        value, wanted = self._open_string, decision.wanted
        if not wanted:
            return piece.isdigit() and math.exp(decision.logprob) < SURE and self._keep_point(piece)
        if wanted.isspace() or decision.is_budget:
            return False
        if (number := self._scanner.open_value) and value is None and wanted == b",":  # no key may follow it
            return self._try(repairs.join_thousands(number, self._text + wanted, self._plan.source))
        if value is None:
            return wanted.strip().isdigit() and self._admit_digits(wanted)
        if self._try(repairs.add_scheme(value, self._outline, self._text, wanted)):
            return True
        if self._struggle.start != value.start:
            self._struggle = _Struggle(value.start, len(self._ending_of(value.start)))
        self._struggle.times += 1
        if self._struggle.times % _PATIENCE:
            return False
        ending = self._ending_of(value.start)
        is_stuck = len(ending) >= max(2, self._struggle.distance)  # it cannot end here, and has come no closer
        return is_stuck and self._try([Edit(len(self._text), ending)])

    def end_value_around(self, offset: int) -> bool:
        """Ends the innermost open value that began before `offset`, unless that is the whole document."""
        starts = [self._open_string.start] if self._open_string else []
        container = self._scanner.container
        while container and container.parent:
            starts.append(container.start)
            container = container.parent
        start = next((start for start in starts if start < offset), None)
        return start is not None and self._try([Edit(len(self._text), self._ending_of(start))])

    def _admit_digits(self, digits: bytes) -> bool:
        """The model wants digits where a string must start, or after a comma that was a thousands separator to it."""
        if (number := self._number_before_comma()) is None:
            return self._try(repairs.quote_digits(self._scanner.container, self._outline, self._text, digits))
        if not self._try([Edit(number.end, digits)]):
            return False
        self._scanner = JsonScanner.before(number)
        return True

    def _keep_point(self, digits: bytes) -> bool:
        """Only where the model wanted a string, and so a copy. Elsewhere it may be converting units."""
        if self._open_string or (number := self._scanner.open_value) is None:
            return False
        decisions = takewhile(lambda each: each.end >= number.start, reversed(self._answer.decisions))
        if not any(each.wanted and each.wanted.lstrip().startswith(b'"') for each in decisions):
            return False
        return self._try(repairs.keep_point(number, self._text, self._plan.source, digits))

    def _number_before_comma(self) -> Value | None:
        value = self._last_value
        if value is None or value.container is None or value.end != len(self._text) - 1:
            return None
        is_reviewed = self._grounding is not None and self._grounding.is_tentative(value.container, value)
        return value if not is_reviewed and repairs.may_have_thousands(value, self._text) else None

    def _find_document(self) -> bool:
        plan, scanner = self._plan, self._scanner
        head = plan.heads.search(self._text, scanner.position) if plan.longest_head or not scanner.position else None
        if head is None:
            scanner.position = max(scanner.position, len(self._text) - plan.longest_head)
            return False
        self._scanner, self._outline = JsonScanner(head.end()), plan.outlines[bytes(head[0])]
        self._grounding = None if plan.grounded == "never" else Grounding(self._outline, plan)
        return True

    def _review_value(self, value: Value) -> bool:
        mends = (repairs.escape_quote, repairs.join_thousands)
        is_edited = any(self._try(mend(value, self._text, self._plan.source)) for mend in mends)
        if self._grounding and not is_edited:
            probability = self._answer.probability(value.start, value.end)
            is_edited = self._try(self._grounding.review(value, self._text, probability))
        if is_edited:
            self._scanner = JsonScanner.before(value)
        self._last_value = None if is_edited else value
        return is_edited

    def _review_end(self) -> bool:
        value, container = self._scanner.open_value, self._scanner.container
        if value and self._text[value.start] == ord('"'):
            self._open_string = value
        if value or not (self._plan.joins_openers and container):
            return False
        piece = bytes(self._text[self._answer.offsets[-2] :])
        if container.start == len(self._text) - 1:
            return self._try(repairs.join_opener(container, self._outline, piece, self._tokens))
        return piece == b" " and self._try(repairs.open_list(container, self._outline, self._text))

    def _ending_of(self, start: int) -> bytes:
        """The part of a shortest completion that ends the open value at `start`."""
        completed = self._text + self._ending()
        values = JsonScanner(self._scanner.position, self._scanner.container).scan(completed)
        return next((bytes(completed[len(self._text) : value.end]) for value in values if value.start == start), b"")

    def _try(self, edits: Iterable[Edit]) -> bool:
        if is_edited := any(map(self._apply, edits)):
            self._open_string = None
        return is_edited


@dataclass
class _Struggle:
    """A string in which the mask overruled the model."""

    start: int = -1
    distance: int = 0
    """How many bytes it needed to end, the first time."""
    times: int = 0
