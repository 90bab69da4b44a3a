import random

import pytest

from maskwright.guided.boundaries import ENDS, STARTS, boundaries
from maskwright.guided.quotes import find_quote


def units(passage, unit):
    """The shortest quotes: from each start that no other follows before an end, to that end."""
    found, start = [], None
    for index, flags in enumerate(boundaries(passage, unit)):
        start = index if flags & STARTS else start
        if flags & ENDS and start is not None:
            found.append(passage[start : index + 1])
            start = None
    return found


@pytest.mark.parametrize(
    "words",
    [
        ["don't", "Ada\u2019s", "well-known", "snake_case", "example.com"],
        ["3.5", "12,500", "10:30", "1871"],
        ["cafe\u0301", "naïve", "हिन्दी", "한국어", "слово", "می\u200cخواهم"],
    ],
)
def test_a_word_is_not_split(words):
    assert units(f"({', '.join(words)}.)", "word") == words


def test_each_character_is_a_word_in_scripts_without_spaces():
    assert units("我用GPU。コーヒーか\u3099 ที่", "word") == ["我", "用", "GPU", "コーヒー", "か\u3099", "ที่"]


@pytest.mark.parametrize(
    ("quote", "is_whole"),
    [
        *((each, True) for each in ("no", "“no”", "“no”,", "said “no", "$5", "5", "(or", "$5).", "-3 °C", "20%")),
        *((each, False) for each in ("aid", "sai", " said", "said ", "said “", "”, at", ",", "$", "🦙")),
    ],
)
def test_the_punctuation_that_touches_a_word_is_optional(quote, is_whole):
    passage = "He said “no”, at -3 °C 🦙 and 20% (or $5)."
    assert quote in passage and bool(find_quote(quote, [passage], "word")) == is_whole


@pytest.mark.parametrize(
    "marked",
    [
        "<It rained.> <Did it?!>  <Yes…> <No stop>",
        "<Dr. Lee paid 3.5 euros, e.g. For tea.> <J. K. Rowling left the U.S. Army.>",
        "<It is Ada's.> <It is 5 °C.> <Go.>",
        "<See Fig. 3 on p. 12.> <He said no.> <Apples, pears, etc. are sold.> <12 were left.>",
        '<"Go."> <She went (slowly.)> <“Why?” he asked.> <It is known.[1][23]> <**Note.**> <Wait . . . what?>',
        "<A line that\nwas wrapped.>\n<Another\r\n  one.>\r\n\r\n<No stop>\n \n<last>  \n",
        "# <A heading>\n<Text follows>\n## <Another>\n<Title>\n=====\n<More.>\n```\n<code>\n```",
        "<Bring:>\n- <boots, and\n  socks>\n  * <a hat.> <Or two.>\n1. <Go.>\n12) <Stop>",
        "<Prices>\n<| Tea | 2 |>\n|---|---|\n<| Cake | 3 |>\n<after>",
        "<下雨了。><他说\uff1a“走吧\uff01”><真的\uff1f\uff01><「行こう。」と彼は言った。><はい>",
        "<वह आया।> <هل جاء؟> <Он ушёл.> <Да.>",
    ],
)
def test_sentences(marked):
    expected = [part.partition(">")[0] for part in marked.split("<")[1:]]
    assert units(marked.replace("<", "").replace(">", ""), "sentence") == expected


def test_a_sentence_may_bring_its_marker():
    quotes = ["- Go.", "Go.", "Go. Now.\n- Stop", "- Stop", " Go.", "Now.\n-"]
    assert [bool(find_quote(each, ["- Go. Now.\n- Stop"], "sentence")) for each in quotes] == [
        *[True] * 4,
        False,
        False,
    ]


@pytest.mark.parametrize("unit", ["word", "sentence"])
def test_no_letter_is_left_out_and_no_unit_has_a_blank_or_half_a_letter_at_its_edge(unit):
    rng = random.Random(0)
    pieces = [*"aB鱼か .!。\"'()#|-\n\n", "e\u0301", "Dr", "\r\n", ". ", "- "]
    for _ in range(3000):
        passage = "".join(rng.choices(pieces, k=rng.randint(0, 14)))
        found = units(passage, unit)
        assert [*filter(str.isalpha, "".join(found))] == [*filter(str.isalpha, passage)], passage
        assert "".join(found).count("e\u0301") == passage.count("e\u0301"), passage
        assert all(each == each.strip() for each in found), passage
