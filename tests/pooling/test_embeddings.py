from base64 import b64decode

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pooling.harness import EMBEDDINGS, ok, serving_pooled, vectors_of
from server.harness import error_of
from support.encoders import EMBEDDER_LENGTH, WIDTH, letters, save_embedder

pytestmark = pytest.mark.slow

FULL = letters(EMBEDDER_LENGTH - 2)


@pytest.fixture
def post(server):
    return lambda texts, **fields: server.client.post(EMBEDDINGS, json={"input": texts, **fields})


@pytest.fixture(scope="module")
def twin(embedder):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(embedder, device="cpu")


def test_many_batches_come_back_in_order_as_the_library_gives_them(post, twin, embedder):
    lengths = [1 + 7 * index % 22 for index in range(150)]
    texts = list(map(letters, lengths))
    reply = ok(post(texts, model=embedder, user="ignored"))
    assert_allclose(vectors_of(reply), twin.encode(texts), atol=1e-5)
    assert [(each["object"], each["index"]) for each in reply["data"]] == [("embedding", n) for n in range(150)]
    tokens = sum(lengths) + 2 * len(lengths)
    assert reply["usage"] == {"prompt_tokens": tokens, "total_tokens": tokens}
    assert (reply["object"], reply["model"]) == ("list", embedder)


def test_a_string_in_base64_is_the_same_vector(post):
    [encoded] = vectors_of(ok(post("a b", encoding_format="base64")))
    assert [np.frombuffer(b64decode(encoded), "<f4").tolist()] == vectors_of(ok(post(["a b"])))


def test_fewer_dimensions_are_the_first_ones_at_unit_length(post, twin):
    start = twin.encode("a b")[:4]
    assert_allclose(vectors_of(ok(post("a b", dimensions=4))), [start / np.linalg.norm(start)], atol=1e-5)


def test_one_token_too_many_is_refused_with_its_index_and_both_numbers(post):
    error = error_of(post([FULL] * 40 + [FULL + " z", "a"]), 400)
    assert (error["param"], error["code"]) == ("input[40]", "context_length_exceeded")
    assert all(each in error["message"] for each in ("25 tokens", "24 tokens", "truncate_prompt_tokens"))


@pytest.mark.parametrize(("asked", "kept"), [(-1, 22), (24, 22), (7, 5), (3, 1)])
@pytest.mark.parametrize("length", [30, 1_000_000])
def test_truncation_keeps_the_start(post, twin, asked, kept, length):
    reply = ok(post([letters(length), "z"], truncate_prompt_tokens=asked))
    assert_allclose(vectors_of(reply), twin.encode([letters(kept), "z"]), atol=1e-5)
    assert reply["usage"]["prompt_tokens"] == kept + 2 + 3
    assert error_of(post(letters(length)), 400)["code"] == "context_length_exceeded"


def test_words_after_more_blanks_than_are_read_are_not_dropped_in_silence(post):
    assert "characters" in error_of(post("a" + " " * 2000 + "b"), 400)["message"]


def test_the_models_default_prompt_is_used_and_counted(tokenizer, tmp_path, twin):
    prompted = save_embedder(tmp_path, prompts={"query": "x y "}, default_prompt_name="query")
    with serving_pooled(tokenizer, {"embed": prompted}) as server:
        reply = ok(server.client.post(EMBEDDINGS, json={"input": "a"}))
        assert_allclose(vectors_of(reply), twin.encode(["x y a"]), atol=1e-5)
        assert "26 tokens" in error_of(server.client.post(EMBEDDINGS, json={"input": FULL}), 400)["message"]


@pytest.mark.parametrize(
    ("texts", "fields", "param", "words"),
    [
        ([5, 6], {}, "input", "check_embedding_ctx_length=False"),
        ([[5, 6], [7]], {}, "input", "check_embedding_ctx_length=False"),
        (None, {}, "input", "required"),
        ([], {}, "input", "at least 1"),
        ("", {}, "input[0]", "at least 1"),
        (["a", ""], {}, "input[1]", "at least 1"),
        (["a", 5], {}, "input[1]", "string"),
        (["a"] * 2049, {}, "input", "2048"),
        ("a", {"encoding_format": "int8"}, "encoding_format", "base64"),
        *(("a", {"dimensions": each}, "dimensions", "from 1 to 16") for each in (0, WIDTH + 1)),
        *(("a", {"truncate_prompt_tokens": n}, "truncate_prompt_tokens", "from 3 to 24") for n in (-2, 0, 2, 25)),
        ("a", {"truncation_side": "left"}, "truncation_side", "not supported"),
    ],
)
def test_a_bad_field_is_named(post, texts, fields, param, words):
    error = error_of(post(texts, **fields), 400)
    assert error["param"] == param and words in error["message"]
