"""Loads a pooling model, if the checkpoint is of the right kind.

sentence-transformers would convert any other, with a random head or without the trained one.
"""

import json
import logging
import os
from pathlib import Path

from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Transformer
from sentence_transformers.util import load_file_path
from transformers import PreTrainedConfig

from maskwright.engine import EngineConfig
from maskwright.engine.models.checkpoint import resolve_device
from maskwright.pooling.models import Embedder, PoolingModel, Reranker
from maskwright.pooling.request import PoolingTask

logger = logging.getLogger(__name__)

_CLASSES = {"embed": (SentenceTransformer, Embedder), "rerank": (CrossEncoder, Reranker)}
_DESCRIPTIONS = {"SentenceTransformer": "an embedding model", "CrossEncoder": "a cross-encoder"}


def load_pooling_model(task: PoolingTask, name: str, config: EngineConfig) -> PoolingModel:
    """Of `config`, only `device` and `trust_remote_code` apply."""
    source = os.path.expanduser(name)
    if source.startswith(("/", ".")) and not Path(source).is_dir():
        raise ValueError("there is no such folder")
    library_class, own_class = _CLASSES[task]
    saved_kind = _saved_kind(source)
    if (kind := saved_kind or _kind_by_head(source)) != library_class.__name__:
        raise ValueError(f"it is {_DESCRIPTIONS.get(kind, f'a {kind}')}, not {_DESCRIPTIONS[library_class.__name__]}")
    if task == "embed" and saved_kind is None:
        logger.warning("%s has no modules.json to say how it pools, so its token vectors are averaged", name)
    model = library_class(source, device=str(resolve_device(config.device)), trust_remote_code=config.trust_remote_code)
    if not isinstance(model[0], Transformer):
        raise ValueError(f"its first module is a {type(model[0]).__name__}, and only a Transformer is supported")
    logger.info("%s: %s on %s, for up to %d tokens", name, _DESCRIPTIONS[kind], model.device, model.max_seq_length)
    return own_class(name, model)


def _saved_kind(source: str) -> str | None:
    """The class that sentence-transformers saved the checkpoint from, if it did."""
    if load_file_path(source, "modules.json") is None:
        return None
    path = load_file_path(source, "config_sentence_transformers.json")
    settings = json.loads(Path(path).read_bytes()) if path else {}
    return settings.get("model_type", "SentenceTransformer")


def _kind_by_head(source: str) -> str:
    config, _ = PreTrainedConfig.get_config_dict(source)
    if not config:
        raise ValueError("it has no config.json")
    [architecture, *_] = config.get("architectures") or [""]
    if architecture.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")):
        return "language model"
    return "CrossEncoder" if architecture.endswith("ForSequenceClassification") else "SentenceTransformer"
