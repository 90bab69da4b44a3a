from server.harness import serving
from support.models import MockModel

from maskwright.engine import EngineConfig

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"


def pooling_worker(names):
    """A worker on the models that `names` has by task."""
    from maskwright.pooling.loader import load_pooling_model
    from maskwright.pooling.worker import PoolingWorker

    models = {task: load_pooling_model(task, name, EngineConfig(device="cpu")) for task, name in names.items()}
    return PoolingWorker(models)


def serving_pooled(tokenizer, names, **settings):
    """A server on a mock chat model, and on the models that `names` has by task."""
    return serving(MockModel(len(tokenizer)), tokenizer, pooling=pooling_worker(names), **settings)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def vectors_of(reply):
    return [each["embedding"] for each in reply["data"]]


def scores_of(reply):
    """In the order of the documents."""
    return [each["relevance_score"] for each in sorted(reply["results"], key=lambda each: each["index"])]
