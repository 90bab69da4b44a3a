"""Masks come from summaries, twins and caches. Their plain twin feeds each token to the parser, byte by byte."""

import random

import pytest
from support.constraints import CONSTRAINTS, COUNTED, CROSSING
from support.guides import BYTES, WORDY, allowed, compile_guide
from support.schemas import random_schema

import maskwright as mw
from maskwright.guided.backends.native import NativeBackend

[STOP] = CROSSING.stop_ids


def by_bytes(plain, vocabulary):
    """The tokens of `vocabulary` that a matcher over `BYTES` can take."""

    def takes(piece):
        taken = next((count for count, byte in enumerate(piece) if not plain.advance(byte)), len(piece))
        plain.rollback(taken)
        return taken == len(piece)

    pieces = enumerate(vocabulary.tokens)
    return [token for token, piece in pieces if (takes(piece) if piece else token == STOP and plain.is_complete)]


def check_walk(constraint, guide, rng, steps, vocabulary=CROSSING):
    matcher, plain, tokens = guide.matcher(), compile_guide(constraint).matcher(), []
    for _ in range(steps):
        expected = by_bytes(plain, vocabulary)
        assert expected and allowed(matcher) == expected, (constraint, vocabulary.decode(tokens))
        refused = sorted(set(range(vocabulary.size)) - set(expected))
        assert not any(map(matcher.advance, rng.sample(refused, 2)))
        options = [token for token in expected if token != STOP]
        if tokens and (not options or rng.random() < 0.15):
            count = rng.randint(1, min(3, len(tokens)))
            matcher.rollback(count)
            plain.rollback(len(vocabulary.decode(tokens[-count:])))
            del tokens[-count:]
        elif options:
            longer = [token for token in options if token >= BYTES.size]
            tokens.append(
                rng.choice(rng.choice([options, longer or options, matcher.finishing_tokens()[:1] or options]))
            )
            assert matcher.advance(tokens[-1]) and all(map(plain.advance, vocabulary.tokens[tokens[-1]]))


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=repr)
def test_masks_equal_a_byte_by_byte_check(constraint):
    rng, guide = random.Random(1), compile_guide(constraint, CROSSING)
    for _ in range(3):
        check_walk(constraint, guide, rng, steps=30)


@pytest.mark.parametrize("constraint", COUNTED, ids=repr)
def test_masks_that_skip_large_subtrees_equal_a_byte_by_byte_check(constraint):
    check_walk(constraint, compile_guide(constraint, WORDY), random.Random(1), 30, WORDY)


def test_masks_of_generated_schemas_equal_a_byte_by_byte_check():
    rng, checked = random.Random(2), 0
    for _ in range(80):
        options = rng.choice(["spaced", "compact", "bounded"]), rng.choice(["declared", "any"]), rng.random() < 0.5
        constraint = mw.JsonSchema(random_schema(rng), *options)
        try:
            guide = compile_guide(constraint, CROSSING)
        except mw.ConstraintError:
            continue
        check_walk(constraint, guide, rng, steps=20)
        checked += 1
    assert checked > 40


@pytest.mark.parametrize("max_bytes", [0, 150_000])
def test_masks_stay_exact_when_tables_are_dropped(max_bytes):
    rng, backend = random.Random(3), NativeBackend(CROSSING, max_bytes)
    guides = [backend.compile(constraint) for constraint in CONSTRAINTS]
    first = guides[0].matcher()
    first_id = first.mask_id()
    for constraint, guide in zip(CONSTRAINTS, guides, strict=True):
        check_walk(constraint, guide, rng, steps=12)
    assert first.mask_id() != first_id, "no table was dropped"


def test_a_mask_id_names_one_mask():
    rng, masks = random.Random(4), {}
    for backend in (NativeBackend(CROSSING), NativeBackend(CROSSING, 150_000), NativeBackend(BYTES)):
        for constraint in CONSTRAINTS:
            matcher = backend.compile(constraint).matcher()
            for _ in range(8):
                assert masks.setdefault(matcher.mask_id(), allowed(matcher)) == allowed(matcher)
                assert matcher.advance(rng.choice(allowed(matcher)))


def test_memory_levels_off():
    backend = NativeBackend(CROSSING, 1_000_000)
    for number in range(400):
        backend.compile(mw.Choice([f"{number} {option} " * 5 for option in range(20)])).matcher().mask()
        assert backend.nbytes < 2_500_000


def test_only_a_stop_token_follows_a_stop_token():
    matcher = compile_guide(mw.Regex("a*")).matcher()
    assert matcher.advance(STOP)
    assert allowed(matcher) == [STOP] and matcher.is_complete
    matcher.rollback(1)
    assert allowed(matcher) == [ord("a"), STOP]


@pytest.mark.parametrize("token", [-1, 257, 2**40])
def test_a_token_outside_the_vocabulary_is_not_allowed(token):
    assert not compile_guide(mw.Regex("(?s).*")).matcher().advance(token)


def test_rolling_back_past_the_start_is_an_error():
    with pytest.raises(ValueError, match="more tokens than were consumed"):
        compile_guide(mw.Regex("a")).matcher().rollback(1)


def test_a_mask_cannot_be_written_to():
    with pytest.raises(ValueError, match="read-only"):
        compile_guide(mw.Regex("a")).matcher().mask()[0] = 1


def test_a_character_that_no_token_spells_is_never_a_dead_end():
    vocabulary = mw.Vocabulary([b"a", b"b", b"c", None], [3])
    assert allowed(compile_guide(mw.Regex("aé|bc"), vocabulary).matcher()) == [1]
    with pytest.raises(mw.ConstraintError, match="no text"):
        compile_guide(mw.Regex("aé"), vocabulary)
