"""XGrammar's format tree, against XGrammar itself."""

import itertools

import pytest
import xgrammar
from support.guides import accepts, compile_guide
from xgrammar.testing import _is_grammar_accept_string

from maskwright.runtime import GuidedOptions
from maskwright.server.protocols.structural_tags import read_structural_tag


def node(kind, **fields):
    return {"type": kind, **fields}


ONE, TEXT = node("json_schema", json_schema={"type": "integer", "const": 1}), node("any_text")
TAGS = [node("tag", begin="<a", content=ONE, end=">"), node("tag", begin="<1", content=TEXT, end=[">", "a1"])]
FLAGS = [{"at_least_one": one, "stop_after_first": first} for one in (False, True) for first in (False, True)]
FORMATS = [
    *(node("triggered_tags", triggers=["<"], tags=TAGS, excludes=["11"], **flags) for flags in FLAGS),
    *(node("tags_with_separator", tags=TAGS, separator="a", **flags) for flags in FLAGS),
    node(
        "sequence", elements=[node("optional", content=ONE), node("regex", pattern="a+"), node("star", content=TAGS[0])]
    ),
    node("or", elements=[node("plus", content=node("const_string", value="a")), node("any_text", excludes=["a"])]),
    node("repeat", min=2, max=3, content=node("grammar", grammar='root ::= "<" root ">" | "a"')),
]
TEXTS = [
    "".join(parts) for size in range(5) for parts in itertools.product(["<a1>", "<1", "<", ">", "a", "1"], repeat=size)
]


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_texts_are_allowed(format):
    tag = node("structural_tag", format=format)
    guide, peer = (
        compile_guide(read_structural_tag(tag, "tag", GuidedOptions())),
        xgrammar.Grammar.from_structural_tag(tag),
    )
    assert [text for text in TEXTS if accepts(guide, text) != _is_grammar_accept_string(peer, text)] == []


def test_a_reply_follows_the_tree(server):
    server.says("Hello world")
    assert server.text(response_format=node("structural_tag", format=TAGS[0])) == "<a1>"


@pytest.mark.parametrize(
    ("format", "words"),
    [
        (node("token", token=1), "structural_tag.format.type is not supported"),
        (node("or", elements=[node("regex")]), "format.elements[0].pattern is required"),
        (node("or", elements=[ONE, node("regex", pattern="(")]), "/format/elements/1/pattern"),
        (node("star", content=node("json_schema", json_schema={"type": 1})), "/format/content/json_schema/type"),
        (ONE | {"style": "qwen_xml"}, "format.style"),
        (node("triggered_tags", triggers=["<a"], tags=TAGS), "/format/tags/1/begin"),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_its_place(server, format, words):
    assert words in server.error(structural_tag={"format": format})["message"]
