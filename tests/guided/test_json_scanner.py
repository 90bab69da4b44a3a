import json
import random

import pytest
from support.schemas import random_value

from maskwright.guided.json_scanner import JsonScanner


def parts(value, path=()):
    """Each value with its path, children first."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, child in children:
        yield from parts(child, (*path, step))
    yield path, value


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":"), "ensure_ascii": False}], ids=str)
def test_a_text_that_grows_byte_by_byte_gives_each_value_once(layout):
    rng = random.Random(0)
    for value in [{'a"]\\': ["é,", {"": -1.5e3}], "b": {}}, *(random_value(rng) for _ in range(200))]:
        text, scanner = json.dumps(value, **layout).encode(), JsonScanner()
        found = [each for end in range(len(text) + 1) for each in scanner.scan(text[:end], final=end == len(text))]
        assert [(each.path, json.loads(text[each.start : each.end])) for each in found] == list(parts(value))
        assert scanner.is_done


@pytest.mark.parametrize(("text", "path"), [('{"a": [1, "x\\', ("a", 1)), ('{"a": 12', ("a",)), ('{"a', None)])
def test_the_open_value_is_never_a_key(text, path):
    scanner = JsonScanner()
    list(scanner.scan(text.encode()))
    assert (scanner.open_value and scanner.open_value.path) == path
