import pytest
from pooling.harness import serving_pooled
from support.encoders import save_embedder, save_reranker


@pytest.fixture(scope="package")
def embedder(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="package")
def reranker(tmp_path_factory):
    return save_reranker(tmp_path_factory.mktemp("reranker"))


@pytest.fixture(scope="package")
def server(tokenizer, embedder, reranker):
    with serving_pooled(tokenizer, {"embed": embedder, "rerank": reranker}) as server:
        yield server
