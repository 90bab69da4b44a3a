"""`key_order="auto"`, against its definition."""

import json
from itertools import combinations, permutations

import pytest
from support.guides import accepts
from support.schemas import schema_guide

KEYS = "abcd"


def subsets(keys):
    return [subset for size in range(len(keys) + 1) for subset in combinations(keys, size)]


@pytest.mark.parametrize("required", subsets(KEYS), ids="".join)
def test_no_key_comes_before_a_required_one_that_is_declared_before_it(required):
    schema = {"properties": {key: {"const": 1} for key in KEYS}, "required": list(required), "type": "object"}
    guide = schema_guide(schema, key_order="auto")
    for order in (order for keys in subsets(KEYS) for order in permutations(keys)):
        waits = all(each in order[:place] for place, key in enumerate(order) for each in required if each < key)
        assert accepts(guide, json.dumps(dict.fromkeys(order, 1))) == (waits and set(required) <= set(order)), order
