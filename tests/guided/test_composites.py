"""The guide, the reader and the final check agree on texts that set JSON among other text."""

import random
from itertools import pairwise

import pytest
from support.guides import BYTES, accepts, allowed, compile_guide, random_text

from maskwright.guided import JsonSchema, Regex, Vocabulary
from maskwright.guided.calls.syntax import NAME, CallSyntax
from maskwright.guided.composites import Calls, Tag, Tagged
from maskwright.guided.validation import InvalidText, check

TOOLS = {
    "f": JsonSchema({"type": "object", "properties": {"s": {"type": "string"}}, "required": ["s"]}, "any"),
    "ff": JsonSchema({"type": "object", "properties": {"l": {"type": "array"}}, "minProperties": 2}),
}
MARKED = CallSyntax.inline(f"<<[{NAME}=", f";{NAME}=", "]", "<<")
BARE = CallSyntax.inline(f'{{"n": "{NAME}", "p": ', None, "}")
CALLS = [
    Calls(syntax, TOOLS, 3, must_call, answer)
    for syntax in (MARKED, BARE)
    for must_call, answer in ((True, None), (False, None), (False, Regex(r'[<{]"?n')))
]
TAGGED = Tagged([Tag("aab", JsonSchema({"type": "integer"}), "a"), Tag("aa", JsonSchema({"const": []}), "")], ["aa"])


GAPPY = Vocabulary([None if piece == b"\x04" else piece for piece in BYTES.tokens], BYTES.stop_ids)
"""Like SmolLM2's, it lacks a byte."""


def parts(calls, chunks):
    reader, found = calls.reader(), {}
    for index, chunk in enumerate(chunks):
        for piece in reader.read(chunk, final=index == len(chunks) - 1):
            found[piece.call] = found.get(piece.call, "") + (piece.name or "") + piece.text
    return found


@pytest.mark.parametrize("constraint", [*CALLS, TAGGED])
def test_whatever_the_guide_allows_passes_the_check(constraint):
    guide, rng = compile_guide(constraint), random.Random(0)
    for _ in range(30):
        check(constraint, random_text(guide, rng))


@pytest.mark.parametrize("vocabulary", [BYTES, GAPPY], ids=["whole", "gappy"])
@pytest.mark.parametrize(
    ("constraint", "text", "following"),
    [(CALLS[1], "So <<", "["), (CALLS[4], '{"n": "', "f"), (TAGGED, "So aa", "[b"), (TAGGED, "aa[] aa", "[b")],
)
def test_a_trigger_ends_free_text(constraint, text, following, vocabulary):
    matcher = compile_guide(constraint, vocabulary).matcher()
    assert all(map(matcher.advance, text.encode())) and bytes(allowed(matcher)).decode() == following


@pytest.mark.parametrize("calls", CALLS)
def test_the_reader_does_not_mind_where_a_text_is_cut(calls):
    guide, rng = compile_guide(Calls(calls.syntax, TOOLS, 3, must_call=True)), random.Random(1)
    for _ in range(40):
        text = rng.choice(
            ["", "a < b \n"] if calls.syntax.marker and not (calls.must_call or calls.answer) else [""]
        ) + random_text(guide, rng)
        cuts = [0, *sorted(rng.choices(range(len(text)), k=len(text))), len(text)]
        whole = parts(calls, [text])
        assert 0 in whole and parts(calls, [text[start:end] for start, end in pairwise(cuts)]) == whole


@pytest.mark.parametrize(
    ("constraint", "text", "is_valid"),
    [
        (CALLS[0], '<<[f={"s": "]"};f={ "s":""}]', True),
        (CALLS[0], "<<[" + ";".join(['f={"s": ""}'] * 4) + "]", False),
        (CALLS[0], '<<[f={"s": 1}]', False),
        (CALLS[0], '<<[f={"s": ""}', False),
        (CALLS[0], "text", False),
        (CALLS[1], "a < b", True),
        (CALLS[1], "a << b", False),
        (CALLS[1], 'a <<[f={"s": ""}] b', False),
        (CALLS[2], "<n", True),
        (CALLS[2], "n", False),
        (TAGGED, "ab aab12aa aa[]a", True),
        (TAGGED, "aaab1a", False),
        (TAGGED, "aab1", False),
        (TAGGED, "aab[]a", False),
    ],
)
def test_the_guide_and_the_check_give_one_verdict(constraint, text, is_valid):
    assert accepts(compile_guide(constraint), text) == is_valid
    if is_valid:
        check(constraint, text)
    else:
        with pytest.raises(InvalidText):
            check(constraint, text)
