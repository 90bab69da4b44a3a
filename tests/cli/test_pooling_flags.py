import sys
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from support.encoders import save_bert, save_embedder, save_reranker
from support.models import tiny_model

from maskwright.cli.server_flags import ServerFlags

pytestmark = pytest.mark.slow


def save_language_model(folder):
    tiny_model(vocab_size=8).save_pretrained(folder)


def save_reranker_with_modules(folder):
    from sentence_transformers import CrossEncoder

    CrossEncoder(save_reranker(folder / "plain")).save(str(folder), create_model_card=False)


@pytest.mark.parametrize(
    ("flag", "save", "words"),
    [
        ("--reranker-model", save_embedder, "it is an embedding model, not a cross-encoder"),
        ("--reranker-model", lambda folder: save_bert(folder, "BertModel"), "not a cross-encoder"),
        ("--reranker-model", lambda folder: save_bert(folder, "BertForSequenceClassification"), "2 labels"),
        ("--reranker-model", save_language_model, "it is a language model"),
        ("--embedding-model", save_language_model, "it is a language model"),
        ("--embedding-model", save_reranker, "it is a cross-encoder, not an embedding model"),
        ("--embedding-model", save_reranker_with_modules, "it is a cross-encoder, not an embedding model"),
        ("--embedding-model", lambda folder: folder.mkdir(), "no config.json"),
        ("--embedding-model", lambda folder: None, "no such folder"),
    ],
)
def test_the_wrong_model_is_refused_before_the_chat_model_loads(run, model, tmp_path, flag, save, words):
    save(tmp_path / "wrong")
    status, _, errors = run("serve", "m", "--port", "0", flag, str(tmp_path / "wrong"))
    assert (status, model.loads) == (1, []) and words in errors


def test_a_missing_extra_is_named_before_any_model_loads(run, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    status, _, errors = run("serve", "m", "--port", "0", "--reranker-model", "r")
    assert (status, model.loads) == (2, []) and "maskwright[embeddings]" in errors


def test_the_flags_give_the_app_its_routes(model, tmp_path, caplog):
    save_reranker_with_modules(tmp_path / "r")
    flags = ServerFlags(embedding_model=save_bert(tmp_path / "e", "BertModel"), reranker_model=str(tmp_path / "r"))
    with closing(flags.load()) as runtime, TestClient(flags.app(runtime)) as client:
        assert client.post("/v1/embeddings", json={"input": "a"}).json()["model"] == flags.embedding_model
        assert client.post("/v1/rerank", json={"query": "a", "documents": ["b"]}).json()["model"] == str(tmp_path / "r")
    assert caplog.text.count("has no modules.json") == 1


def test_a_batch_does_not_resume_with_other_pooling_models():
    choices = [{}, {"embedding_model": "a"}, {"embedding_model": "b"}, {"reranker_model": "a"}]
    assert len({ServerFlags(**each).fingerprint() for each in choices}) == len(choices)
