"""What the doctor tells of a valid reply in which the guide overruled the model."""

import io
import json

import pytest
from doctor.faults import diagnose
from doctor.foreign import foreign
from doctor.mocks import HI
from rich.console import Console
from server.chatting import record

import maskwright as mw
from maskwright.doctor import local
from maskwright.doctor.terminal import render

SUMMARY = HI | {"guided_json": record(summary={"type": "string"})}
ITEMS = HI | {"guided_json": record(items={"type": "array", "items": {"type": "string"}})}


def writes(server, vocabulary, text, otherwise):
    """Where a mask refuses `text`, and after it, the model prefers the tokens `otherwise`, in that order."""
    probe = server.model.script
    fallbacks = {vocabulary.tokens.index(piece.encode()): 15.0 - 5 * rank for rank, piece in enumerate(otherwise)}

    def script(tokens):
        _, header, written = vocabulary.decode(tokens).rpartition(b"assistant\n")
        if not header:
            return probe(tokens)
        rest = text.encode().removeprefix(written) if text.encode().startswith(written) else b""
        pieces = enumerate(vocabulary.tokens)
        return fallbacks | {
            token: 20.0 * (1 + len(piece)) for token, piece in pieces if piece and rest.startswith(piece)
        }

    server.model.script = script


def remarks(diagnosis):
    """They are the same in JSON and in the terminal."""
    console = Console(file=io.StringIO(), width=400)
    console.print(render(diagnosis))
    found = [each["finding"] for each in diagnosis.to_dict()["evidence"] if each["experiment"] is None]
    assert all(remark in console.file.getvalue() for remark in found)
    return "\n".join(found)


@pytest.mark.parametrize("whitespace", ["spaced", "bounded"])
def test_an_early_quote_is_placed_with_the_token_that_the_model_wanted(server, vocabulary, whitespace):
    start = '{"summary": "She said "'
    writes(server, vocabulary, start, ["Hello", " ", "}"])
    request = SUMMARY | {"guided_options": {"whitespace": whitespace}}
    choice = server.choice(**request, return_token_pieces=True)
    assert json.loads(choice["message"]["content"]) == {"summary": "She said "} and choice["finish_reason"] == "stop"
    texts = [piece["text"] for piece in choice["token_pieces"]]
    position = next(index for index in range(len(texts)) if "".join(texts[:index]) == start)
    told = f"mid-sentence: at token {position} (in /summary), the mask refused 'Hello' (probability 0.9"
    assert told in remarks(diagnose(server.runtime, request, None))


def test_a_runaway_after_an_early_quote_names_the_field(server, vocabulary, monkeypatch):
    monkeypatch.setattr(local, "installed_backends", lambda: ["native"])  # the others take seconds to load
    writes(server, vocabulary, '{"summary": "She said "', ["Hello", " ", "}"])
    diagnosis = diagnose(server.runtime, SUMMARY | {"guided_options": {"whitespace": "any"}}, None)
    assert diagnosis.verdict == "guide" and "(in /summary), ' ', where the mask refused 'Hello'" in remarks(diagnosis)


def test_compact_json_that_empties_a_list_is_shown_to_displace_the_models_spelling(server, vocabulary):
    text = '{"items": ["a", "b: \\"c", "d", "e", "f"]}'
    writes(server, vocabulary, text, ["]", "}"])
    usual = diagnose(server.runtime, ITEMS, None)
    assert (usual.evidence[0].text, remarks(usual)) == (text, "")
    compact = diagnose(server.runtime, ITEMS | {"guided_options": {"whitespace": "compact"}}, None)
    assert compact.evidence[0].text == '{"items":[]}'
    assert "displaced most of the probability at 1 of" in remarks(compact) and "(in /items)" in remarks(compact)


@pytest.mark.parametrize("where", ["here", "maskwright", "another server"])
def test_an_overruled_value_is_a_finding_with_its_keyword(server, vocabulary, where):
    writes(server, vocabulary, '{"count": 250}', ["}"])
    request = HI | {"guided_json": record(count={"type": "integer", "maximum": 100})}
    if where == "here":
        diagnosis = diagnose(server.runtime, request, None)
    else:
        with foreign(server.client) as front:
            diagnosis = mw.diagnose(request, url=server.api_url) if where == "maskwright" else front.diagnose(request)
    told = "/count is 25, but the model wanted a value that starts with 250: maximum overruled it"
    assert diagnosis.summary.startswith(f"The server works, but the record may be wrong: {told}.")
    assert told in remarks(diagnosis) and [each.ok for each in diagnosis.evidence if each.finding == told] == [False]
