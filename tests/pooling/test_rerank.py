import numpy as np
import pytest
from numpy.testing import assert_allclose
from pooling.harness import RERANK, ok, scores_of
from server.harness import error_of
from support.encoders import letters

pytestmark = pytest.mark.slow

QUERY, DOCUMENTS = "x y", ["a b c", "", "z", letters(27), "z"]


@pytest.fixture
def post(server):
    def post(documents=DOCUMENTS, route=RERANK, **fields):
        return server.client.post(route, json={"query": QUERY, "documents": documents, **fields})

    return post


@pytest.fixture(scope="module")
def twin(reranker):
    """The sigmoid of the library's logits."""
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(reranker, device="cpu")
    return lambda documents, query=QUERY: 1 / (1 + np.exp(-model.predict([(query, each) for each in documents])))


@pytest.mark.parametrize("route", [RERANK, "/v2/rerank", "/rerank"])
def test_the_best_document_comes_first_with_the_librarys_score(post, twin, reranker, route):
    reply = ok(post(route=route, model=reranker))
    assert_allclose(scores_of(reply), twin(DOCUMENTS), atol=1e-5)
    ranking = [(-each["relevance_score"], each["index"]) for each in reply["results"]]
    assert ranking == sorted(ranking)
    assert all(each["document"] == {"text": DOCUMENTS[each["index"]]} for each in reply["results"])
    assert (reply["model"], reply["usage"]["total_tokens"]) == (reranker, 5 * 5 + 32)


@pytest.mark.parametrize(("top_n", "count"), [(2, 2), (0, 5), (None, 5), (99, 5)])
def test_top_n(post, top_n, count):
    assert ok(post(top_n=top_n))["results"] == ok(post())["results"][:count]


def test_documents_may_be_objects_and_need_not_come_back(post):
    reply = ok(post([{"text": each, "id": 7} for each in DOCUMENTS], return_documents=False))
    assert scores_of(reply) == scores_of(ok(post()))
    assert reply["results"][0].keys() == {"index", "relevance_score"}


def test_the_query_counts_towards_the_length(post):
    error = error_of(post(query="x y z"), 400)
    assert (error["param"], error["code"]) == ("documents[3]", "context_length_exceeded")
    assert "with the query has 33 tokens" in error["message"]


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": -1}, 27),
        ({"truncate_prompt_tokens": 10}, 5),
        ({"max_tokens_per_doc": 4}, 4),
        ({"max_tokens_per_doc": 4096}, 27),
        ({"max_tokens_per_doc": 9, "truncate_prompt_tokens": 10}, 5),
    ],
)
def test_truncation_cuts_what_is_scored_and_not_what_is_returned(post, twin, fields, kept):
    reply = ok(post([letters(50), "z"], **fields))
    assert_allclose(scores_of(reply), twin([letters(kept), "z"]), atol=1e-5)
    assert reply["usage"]["total_tokens"] == kept + 5 + 6
    assert {each["document"]["text"] for each in reply["results"]} == {letters(50), "z"}


def test_a_long_query_is_truncated_too(post, twin):
    reply = ok(post(["z"], query=letters(100_000), truncate_prompt_tokens=-1))
    assert_allclose(scores_of(reply), twin(["z"], letters(28)), atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"query": ""}, "query"),
        ({"documents": []}, "documents"),
        ({"documents": ["a"] * 2049}, "documents"),
        ({"documents": ["a", 5]}, "documents[1]"),
        ({"documents": ["a", {"title": "b"}]}, "documents[1].text"),
        ({"top_n": -1}, "top_n"),
        ({"max_tokens_per_doc": 0}, "max_tokens_per_doc"),
        ({"truncate_prompt_tokens": 3}, "truncate_prompt_tokens"),
        ({"rank_fields": ["title"]}, "rank_fields"),
    ],
)
def test_a_bad_field_is_named(post, fields, param):
    assert error_of(post(**fields), 400)["param"] == param
