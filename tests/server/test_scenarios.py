"""Faults that users of other servers reported, where the whole right result spans several parts of this one."""

import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from server.chatting import answer, record
from server.harness import serving, text_of
from support.models import MockModel
from support.tokenizers import sentencepiece_tokenizer

from maskwright.guided.backends import BACKENDS, library
from maskwright.guided.backends.worker import Workers

PAIR = record(a={"enum": [1, 2]}, b={"type": "null"})
EXPLOSIVE = "[ab]*a[ab]{40}"  # its automaton has 2**41 states

on_each_backend = pytest.mark.parametrize("backend", BACKENDS)


@on_each_backend
def test_blanks_are_capped_by_default_and_each_request_has_its_own_whitespace(server, backend):
    server.prefers("\n", " ", "\t", "1")

    def written(**options):
        fields = {"guided_json": PAIR, "guided_decoding_backend": backend, "max_tokens": 300}
        choice = server.choice(**fields, guided_options=options)
        assert (json.loads(text_of(choice)), choice["finish_reason"]) == ({"a": 1, "b": None}, "stop")
        return text_of(choice)

    assert written() == '{"a": 1, "b": null}'
    assert written(whitespace="compact") == '{"a":1,"b":null}'
    assert "\n" in written(whitespace="bounded")


@pytest.mark.parametrize(("kind", "start"), [("integer", "1"), ("number", "1"), ("number", "1."), ("number", "1e")])
def test_zeros_do_not_run_on(server, kind, start):
    server.says(f'{{"n": {start}{"0" * 400}}}')
    wanted, brace = server.model.script, server.runtime.vocabulary.tokens.index(b"}")
    server.model.script = lambda tokens: {brace: 10.0} | wanted(tokens)
    choice = server.choice(guided_json=record(n={"type": kind}), max_tokens=300)
    assert text_of(choice).startswith(f'{{"n": {start}0') and choice["finish_reason"] == "stop"
    assert math.isfinite(json.loads(text_of(choice))["n"])


def test_no_end_of_turn_leaks_into_the_text_of_a_grammar(server):
    text = '{"done": true}'
    server.prefers(server.runtime.inputs.tokenizer.eos_token_id)
    fields = {"guided_grammar": f"root ::= {json.dumps(text)}", "guided_options": {"force_tokens": False}}
    assert answer(server, **fields) == ("", text, [], "stop")


def test_an_empty_constraint_is_refused_and_the_engine_stays_up(server):
    for fields in ({"json": ""}, {"choice": []}, {"grammar": ""}, {"json_object": False}):
        assert server.error(structured_outputs=fields)["param"] == f"structured_outputs.{next(iter(fields))}"
        assert server.text() == "Hello world"


@pytest.mark.parametrize("stream", [False, True])
@on_each_backend
def test_what_a_backend_cannot_compile_is_refused_before_any_token(server, backend, stream):
    before = server.model.passes
    schema = record(twice={"type": "string", "pattern": r"^(a|b)\1$"})
    error = server.error(guided_json=schema, guided_decoding_backend=backend, stream=stream)
    assert (error["code"], server.model.passes) == ("invalid_constraint", before)


def test_schemas_that_need_different_backends_work_in_any_order_and_together(server):
    server.prefers("7")
    needs_native = {"guided_json": {"type": "integer", "minimum": 77, "maximum": 77}, "guided_decoding_backend": "auto"}
    on_outlines = {"guided_json": {"enum": [7, 8]}, "guided_decoding_backend": "outlines"}
    server.error(**needs_native | {"guided_decoding_backend": "outlines"})
    requests = [needs_native, on_outlines, on_outlines, needs_native]
    with ThreadPoolExecutor(4) as threads:
        for run in (map, threads.map):
            assert list(run(lambda fields: server.text(**fields), requests)) == ["77", "7", "7", "77"]


def test_a_compile_past_the_limit_fails_alone_and_its_work_stops(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer, compile_timeout=0.5) as server, ThreadPoolExecutor() as threads:
        [worker] = server.runtime.guides.backend("outlines").workers._all
        large = threads.submit(server.error, guided_regex=EXPLOSIVE, guided_decoding_backend="outlines")
        assert server.text(guided_choice=["small"]) == "small"
        assert "more than 0.5 s" in large.result()["message"] and worker.process.poll() is not None


def test_servers_share_a_cache_folder_that_is_damaged_and_then_read_only(tokenizer, tmp_path, monkeypatch):
    def refuse(*_):  # modes would not stop a test that runs as root
        raise PermissionError(13, "Permission denied")

    def start(tokenizer):
        return serving(MockModel(len(tokenizer)), tokenizer, backend="outlines", cache_dir=tmp_path)

    def compiles(server, word):
        before = len(builds)
        assert server.text(guided_json={"const": word}) == json.dumps(word)
        return len(builds) > before

    builds, build = [], Workers.build
    monkeypatch.setattr(Workers, "build", lambda *given: builds.append(given) or build(*given))
    monkeypatch.setattr(library, "_WORTH_STORING_S", 0)
    with start(tokenizer) as first, start(tokenizer) as second:
        assert compiles(first, "damaged")
        [entry] = tmp_path.iterdir()
        entry.write_bytes(entry.read_bytes()[:-9])
        assert compiles(second, "damaged")
        assert compiles(first, "shared") and not compiles(second, "shared")
        monkeypatch.setattr(Path, "replace", refuse)
        assert compiles(first, "unstored") and compiles(second, "unstored")
    with start(sentencepiece_tokenizer()) as other:
        assert compiles(other, "shared")


def test_the_cache_levels_off_under_ever_new_enums(tokenizer):
    with serving(MockModel(len(tokenizer)), tokenizer, guide_cache_bytes=1 << 17) as server:
        sizes = []
        for number in range(60):
            ids = [f"doc-{number}-{rank}" for rank in range(5)]
            assert json.loads(server.text(guided_json={"enum": ids})) in ids
            sizes.append(server.runtime.guides.nbytes)
        assert 1 << 16 < sizes[-1] <= max(sizes) <= 1 << 17 and len(server.runtime.guides._cache) < 30


@on_each_backend
def test_no_constraint_makes_a_backend_read_a_file_or_fetch_a_url(server, backend, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"const": "ONDISK"}')
    (tmp_path / "rules.lark").write_text('ONE: "ONDISK"')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        constraints = [{"guided_json": {"$ref": target}} for target in (url, schema.as_uri(), str(schema))]
        constraints += [{"guided_json": str(schema)}, {"guided_grammar": f"start: ONE\n%import {tmp_path}/rules.ONE"}]
        for constraint in constraints:
            refusal = server.error(**constraint, guided_decoding_backend=backend, max_tokens=12)
            assert "ONDISK" not in refusal["message"]
        server.post(guided_json={"$schema": url, "$id": url, "const": 1}, guided_decoding_backend=backend)
        server.error(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
