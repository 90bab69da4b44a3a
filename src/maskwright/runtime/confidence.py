"""Turns the probabilities of a reply's tokens into one for each value.

The two discounts were chosen by how well they rank right values above wrong ones, with benchmarks/quality.py.
"""

import json
from collections import defaultdict
from collections.abc import Sequence

from maskwright.engine.request import Decision
from maskwright.engine.revision.source import Source, words
from maskwright.engine.sequences.answer import probability
from maskwright.guided.json_scanner import Value

_REASSIGNED = 0.3


def confidences(
    text: bytes, start: int, values: Sequence[Value], decisions: Sequence[Decision], prompt: Source
) -> list[float]:
    """For each of the scalar `values` of the JSON `text`, which is at the offset `start` of the reply."""
    chances = []
    first_items: dict[int, float] = {}  # by the offset of their array
    uses: defaultdict[tuple[int, str], list[int]] = defaultdict(list)  # of a string in a record
    for index, value in enumerate(values):
        chance = probability(decisions, start + value.start, start + value.end)
        container = value.container
        if container and not container.is_object:
            # Once a list has begun with the wrong kind of thing, the model goes on with more of them, and is sure.
            chance *= first_items[container.start] ** 0.5 if container.start in first_items else 1
            first_items.setdefault(container.start, chance)
        if container and text[value.start] == ord('"'):
            uses[container.record.start, " ".join(words(json.loads(text[value.start : value.end])))].append(index)
        chances.append(chance)
    for (_, string), indices in uses.items():
        # A model that takes one mention for several fields is usually right the last time.
        if len(indices) > 1 and (mentions := prompt.count(string)):
            for index in indices[:-mentions]:
                chances[index] *= _REASSIGNED
    return chances
