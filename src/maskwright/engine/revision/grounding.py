"""Grounding: takes back an optional value that the prompt does not hold and that the model was not sure of.

Once a small model has written a key or opened a list, it fills it, whether or not the text has such a value.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

from maskwright.engine.request import ReplyWarning
from maskwright.engine.revision.edit import Edit
from maskwright.engine.revision.plan import RevisionPlan
from maskwright.engine.revision.source import words
from maskwright.guided.json_scanner import Container, Value, path_in
from maskwright.guided.outline import Outline
from maskwright.guided.pointers import pointer

MAX_VALUE_BYTES = 100
"""A longer string is prose, such as a summary, and is never a guess. It also bounds what a stream holds back."""
LIKELY = 0.5
"""Enough to keep a number, which the prompt may spell out, or a string whose words the prompt has in another order."""
SURE = 0.9
"""Enough to keep any value: the model may have normalised it, or know it."""
_MAX_OFFERS = 32  # keys that are forced in one reply, since each may cost a discarded value
_NUMBERS = ("integer", "number")


class Grounding:
    """Reviews the values of one JSON document."""

    def __init__(self, outline: Outline, plan: RevisionPlan) -> None:
        self._outline = outline
        self._source = plan.source
        self._is_asked = self._is_active = plan.grounded == "always"
        self._offers = 0
        # Both are by the offset of an object.
        self._tried: defaultdict[int, set[str]] = defaultdict(set)
        self._used: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def is_tentative(self, container: Container, open_value: Value | None) -> bool:
        """Whether the member that is being written in `container` may yet be taken back."""
        if not (self._is_active if container.is_object else self._is_asked):
            return False
        if open_value and open_value.end - open_value.start > MAX_VALUE_BYTES:
            return False
        return container.step is None or _may_omit(self._outline_of(container), container.step)

    def review(self, value: Value, text: bytearray, probability: float) -> Iterator[Edit]:
        """Yields ways to take `value` back, best first, if it is a guess. If none is taken, it counts as kept."""
        container = value.container
        if container is None or container.step is None:
            return
        was_tried = container.key in self._tried[container.start]
        if container.key is not None:
            self._tried[container.start].add(container.key)
        if text[value.start] not in b'"-0123456789':
            return
        written = text[value.start : value.end].decode()
        content = json.loads(written) if written.startswith('"') else written
        if not self.is_tentative(container, value):
            self._is_active = self._is_active or (content != written and self._source.count(content) > 0)
            return
        used, name = self._used[container.record.start], " ".join(words(content))
        if was_tried or probability < self._needed_probability(content, content == written, used[name]):
            reason = "the prompt has it only for another field" if used[name] else "it is not in the prompt"
            message = f"{pointer(value.path)[-200:]} was to be {written}, and was left out: {reason}"
            warning = None if was_tried else ReplyWarning("guess_omitted", message)
            for keep, replacement in self._omissions(value, container, text):
                yield Edit(keep, replacement, erases_value=True, warning=warning)
        used[name] += 1

    def _needed_probability(self, content: str, is_number: bool, uses: int) -> float:
        """`uses` counts the values of the same record that are equal to `content`."""
        if uses < self._source.count(content):
            return 0.0
        return LIKELY if is_number or self._source.has_words_of(content) else SURE

    def _omissions(self, value: Value, container: Container, text: bytearray) -> Iterator[tuple[int, bytes]]:
        """The member is erased if it can be, since a model that sees one null writes null for the rest as well."""
        if not container.is_object:
            yield container.settled, b"]"
            return
        outline, tried = self._outline_of(container), self._tried[container.start]
        keys = list(outline.keys)
        place = keys.index(container.key) if container.key in keys else 0
        untried = [key for key in keys[place:] + keys[:place] if key not in tried]
        # Forcing a key makes the model fill it, which is harmless only if that value is reviewed too.
        safe = [key for key in untried if key in outline.required or _is_reviewed(outline, key)]
        null = (value.start, b"null")
        if container.key in outline.required or len(safe) < len(untried) or self._offers >= _MAX_OFFERS:
            yield null
        if container.key not in outline.required:
            self._offers += 1
            colon = text[text.rindex(b'"', 0, value.start) + 1 : text.rindex(b":", 0, value.start) + 1]
            offered = untried if self._offers <= _MAX_OFFERS else [key for key in untried if key in outline.required]
            for key in offered[:_MAX_OFFERS]:
                yield container.key_start, json.dumps(key, ensure_ascii=False).encode() + colon
            yield container.settled, b"}"
            yield null

    def _outline_of(self, container: Container) -> Outline:
        return self._outline.at(path_in(container.parent))


def _may_omit(parent: Outline, step: str | int) -> bool:
    child = parent.child(step)
    if isinstance(step, int):
        return child.is_free_text
    is_optional = step in parent.keys and (step not in parent.required or child.is_nullable)
    return is_optional and (child.is_free_text or (child.type in _NUMBERS and child.get("enum") is None))


def _is_reviewed(parent: Outline, key: str) -> bool:
    return _may_omit(parent, key) or (parent.child(key).type == "array" and _may_omit(parent.child(key), 0))
