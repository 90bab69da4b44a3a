import json

import pytest

from maskwright.doctor.experiments import MOST_TOKENS, Candidate, Observation
from maskwright.doctor.symptoms import Symptom, loop_start, seen_enough, symptoms
from maskwright.guided import JsonSchema

OBJECT = JsonSchema({"type": "object"})


@pytest.mark.parametrize(
    ("ending", "text", "constraint", "expected"),
    [
        ("stop", "Paris.", None, ""),
        ("stop", json.dumps([0] * 20), None, ""),
        ("stop", json.dumps(list(range(200))), None, ""),
        ("stop", "if a:\n" + " " * 40 + "pass", None, ""),
        ("stop", '{"a": "<|im_end|>"}', OBJECT, ""),
        ("stop", "", None, "EMPTY"),
        ("length", "", None, "EMPTY CUT"),
        ("length", "\n" * 183, None, "BLANK CUT"),
        ("length", "[1.1]" + "\n" * 40, OBJECT, "RUNAWAY CUT"),
        ("stop", "{}" + "\n" * 400, OBJECT, "RUNAWAY"),
        ("abandoned", "Hi" * 100, None, "LOOP ENDLESS"),
        ("length", '{"a": [' + "1, " * 20 + "1]}", OBJECT, "LOOP CUT"),
        ("length", json.dumps(list(range(200))), None, "CUT"),
        ("stop", "assistant\nParis.", None, "MARKUP"),
        ("stop", "Paris. USER: And Spain? ASSISTANT: Madrid.", None, "MARKUP"),
        ("stop", "[1.1]", OBJECT, "INVALID"),
        ("error", "{", OBJECT, "ERROR"),
        ("refused", "", None, "REFUSED"),
    ],
)
def test_symptoms(ending, text, constraint, expected):
    assert [symptom.name for symptom in symptoms(Observation(ending, text), constraint)] == expected.split()


def test_a_stop_token_is_a_symptom_only_before_the_end():
    word, stop = Candidate(b"a", 7), Candidate(b"", 2)
    assert symptoms(Observation("stop", "a", (word, stop)), None, {2}) == ()
    assert symptoms(Observation("stop", "aa", (word, stop, word, stop)), None, {2}) == (Symptom.MARKUP,)


def test_a_loop_is_placed_at_its_start():
    assert loop_start("Well:" + "né là... " * 6 + "n") == 5
    assert loop_start("A sentence that is said only twice. " * 2) is None


def test_only_a_lost_cause_is_abandoned():
    assert seen_enough("{" + "\t" * 48, 49) and seen_enough("Hi" * 128, 128) and seen_enough("", 128)
    assert not seen_enough("0, " * 20, 60)
    prose = " ".join(map(str, range(600)))
    assert not seen_enough(prose, 1024) and seen_enough(prose, MOST_TOKENS)
