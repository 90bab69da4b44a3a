import json
from collections import Counter

import pytest

from maskwright.engine import EngineConfig
from maskwright.server.protocols.constraint_fields import ConstraintFields
from maskwright.server.replicas import ReplicaError
from maskwright.server.replicas.routing import affinity_key, choose
from maskwright.server.replicas.shares import divide

SCHEMA = {"type": "array"}
KEYS = [f"key {number}" for number in range(400)]


def key_of(**body):
    return affinity_key(json.dumps(body).encode())


def chat(*contents):
    return [{"role": "user", "content": content} for content in contents]


@pytest.mark.parametrize(
    "spelling",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "any", "schema": SCHEMA}}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"structured_outputs": {"json": SCHEMA}},
        {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"json_schema": SCHEMA},
    ],
)
def test_a_schema_is_one_key_whatever_the_spelling_and_the_prompt(spelling):
    assert key_of(prompt="a", **spelling) == key_of(prompt="b", guided_json=SCHEMA) != key_of(guided_json={"const": 1})


def test_every_field_that_holds_a_constraint_counts():
    others = {"response_format", "structured_outputs", "guided_decoding_backend", "guided_options"}
    fields = {*ConstraintFields.model_fields, "tools"} - others - {"guided_whitespace_pattern"}
    assert {name for name in fields if key_of(prompt="a", **{name: "x"}) == key_of(prompt="a")} == set()


def test_with_no_schema_the_start_of_the_prompt_decides():
    manual = "A long manual. " * 30
    assert key_of(prompt=manual + "Why?") == key_of(prompt=manual + "How?") != key_of(prompt="Another. " + manual)
    assert key_of(messages=chat("Hi")) == key_of(messages=chat("Hi", "And then?")) != key_of(messages=chat("Ho"))
    assert key_of(instructions="Be brief", input="a") == key_of(instructions="Be brief", input="b")
    assert key_of(prompt="a", response_format={"type": "json_object"}) == key_of(prompt="a") != key_of(prompt=[1, 2])


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[1]", b"null", b"[" * 100_000, b'{"messages": []}'], ids=len)
def test_a_bad_body_has_no_key(body):
    assert affinity_key(body) is None


@pytest.mark.parametrize("body", [{"messages": [7]}, {"messages": [{}]}, {"prompt": "\ud800"}, {"text": 1, "input": 2}])
def test_a_body_of_the_wrong_shape_still_reaches_a_replica(body):
    assert choose(key_of(**body), {3: 0}) == 3


def test_keys_spread_evenly_and_only_a_lost_replicas_keys_move():
    before = {key: choose(key, dict.fromkeys(range(4), 0)) for key in KEYS}
    assert min(Counter(before.values())[replica] for replica in range(4)) > 75
    moved = {key for key in KEYS if choose(key, {0: 0, 1: 0, 3: 0}) != before[key]}
    assert moved == {key for key in KEYS if before[key] == 2}


@pytest.mark.parametrize(("other", "overload"), [(0, 4), (10, 14), (100, 125)])
def test_a_key_stays_until_its_replica_is_overloaded(other, overload):
    home = choose("key", {0: 0, 1: 0})
    assert choose("key", {home: overload - 1, 1 - home: other}) == home
    assert choose("key", {home: overload, 1 - home: other}) == 1 - home


def test_with_no_key_the_least_loaded_is_chosen():
    assert choose(None, {0: 2, 1: 1, 2: 3}) == 1


@pytest.mark.parametrize(
    ("nodes", "settings", "count", "max_cpus", "share"),
    [
        ([{"CPU": 16}], {}, 3, None, (5, 0)),
        ([{"CPU": 16}], {}, 3, 2, (2, 0)),
        ([{"CPU": 2}], {}, 3, None, (0, 0)),
        ([{"CPU": 8}, {"CPU": 8}, {}], {}, 3, None, (4, 0)),
        ([{"CPU": 32, "GPU": 4}, {"CPU": 64}], {"tensor_parallel_size": 2}, 2, None, (16, 2)),
        ([{"CPU": 8, "GPU": 1}], {"device": "cpu"}, 2, None, (4, 0)),
    ],
)
def test_processors_are_divided(nodes, settings, count, max_cpus, share):
    assert divide(nodes, EngineConfig(**settings), count, max_cpus) == share


@pytest.mark.parametrize(
    ("nodes", "settings", "message"),
    [
        ([{"CPU": 8, "GPU": 3}, {"CPU": 8, "GPU": 1}], {"tensor_parallel_size": 2}, "2 replicas of 2 GPUs .* 3, 1"),
        ([{"CPU": 8}], {"device": "cuda"}, "do not fit"),
        ([{"CPU": 8, "GPU": 2}], {"device": "cuda:1"}, "cannot be cuda:1"),
    ],
)
def test_replicas_that_would_wait_for_gpus_for_ever_are_refused(nodes, settings, message):
    with pytest.raises(ReplicaError, match=message):
        divide(nodes, EngineConfig(**settings), 2, None)
