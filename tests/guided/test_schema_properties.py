"""Generated schemas, judged by jsonschema in both directions."""

import json
import random

import pytest
from support.guides import BYTES, accepts, allowed
from support.schemas import OPTIONS, WIDEST, checked_texts, judge, random_schema, random_value, schema_guide, spell

from maskwright import ConstraintError, JsonSchema
from maskwright.guided.validation import check


def schemas(seed, count, **options):
    """The schemas that compile among `count` random ones, each with its guide and the generator."""
    rng = random.Random(seed)
    for _ in range(count):
        schema = random_schema(rng, depth=rng.randint(2, 3))
        try:
            guide = schema_guide(schema, **options)
        except ConstraintError:
            continue
        yield schema, guide, rng


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(map(str, options.values())))
def test_every_walk_ends_in_a_valid_text(options):
    walked = 0
    for schema, _, rng in schemas(str(options), 80, **options):
        for text in checked_texts(schema, rng, 3, **options):
            assert judge(schema).is_valid(json.loads(text)), (schema, text)
            walked += 1
    assert walked > 100


@pytest.mark.parametrize("seed", range(4))
def test_a_guide_agrees_with_jsonschema_unless_it_reports_a_narrowing(seed):
    verdicts = []
    for schema, guide, rng in schemas(seed, 200, **WIDEST):
        validator = judge(schema)
        for value in (random_value(rng) for _ in range(40)):
            is_valid, is_accepted = validator.is_valid(value), accepts(guide, spell(value))
            assert is_accepted == is_valid or (is_valid and guide.notes), (schema, value)
            verdicts.append(is_accepted)
    assert 500 < sum(verdicts) < len(verdicts) - 500


@pytest.mark.parametrize("whitespace", ["spaced", "compact", "bounded"])
def test_unique_items_of_any_schema_differ(whitespace):
    walked = 0
    for item, _, rng in schemas(whitespace, 60):
        schema = {"type": "array", "items": {**item, "$id": "urn:item", "id": "urn:item"}, "uniqueItems": True}
        schema |= {"$schema": item["$schema"], "minItems": rng.randint(2, 4)}
        try:
            texts = list(checked_texts(schema, rng, 4, whitespace=whitespace))
        except ConstraintError:
            continue
        assert all(judge(schema).is_valid(json.loads(text)) for text in texts), (schema, texts)
        walked += 1
    assert walked > 10


def test_a_schema_that_is_refused_as_unsatisfiable_has_no_instance():
    rng, refused = random.Random(0), 0
    for schema in (random_schema(rng) for _ in range(400)):
        try:
            schema_guide(schema, **WIDEST)
        except ConstraintError as error:
            assert error.reason.startswith(("no text satisfies", "cannot be enforced")), schema
            if error.reason.startswith("no text"):
                assert not any(map(judge(schema).is_valid, (random_value(rng) for _ in range(60)))), schema
                refused += 1
    assert refused > 50


def test_the_default_options_leave_a_satisfiable_schema_a_text():
    for schema, _, _ in schemas(1, 400, **WIDEST):
        assert allowed(schema_guide(schema).matcher()), schema


@pytest.mark.parametrize("options", [{}, WIDEST])
def test_a_promise_to_finish_is_kept_at_every_step(options):
    for schema, guide, rng in schemas(2, 120, **options):
        matcher, tokens = guide.matcher(), []
        left = len(matcher.finishing_tokens()) + rng.randrange(25)
        assert matcher.can_finish_in(left)
        while left and (choices := [token for token in allowed(matcher) if token not in BYTES.stop_ids]):
            token, left = rng.choice(choices), left - 1
            assert matcher.advance(token)
            if not matcher.can_finish_in(left):
                matcher.rollback(1)
                if matcher.is_complete:
                    break
                token = matcher.finishing_tokens()[0]
                assert matcher.advance(token)
                assert matcher.can_finish_in(left)
            tokens.append(token)
        assert matcher.is_complete
        check(JsonSchema(schema), bytes(tokens).decode())
