"""Puts images into a flattened batch: their embeddings, M-RoPE positions and bidirectional spans."""

import inspect
from itertools import groupby
from typing import Any

import torch

from maskwright.engine.lora.adapters import Adapters
from maskwright.engine.models.forward_batch import ImageBatch, Unsupported
from maskwright.engine.models.image_encoder import ImageEncoder, tower_of
from maskwright.engine.models.patterns import is_prefix_lm
from maskwright.engine.models.transfer import upload
from maskwright.engine.scheduling.batch import Chunk


def image_refusal(model: Any) -> str | None:
    """Returns why the paged runner cannot give `model` images, or None if it can."""
    if hasattr(model, "lacks_tower") or (not hasattr(model.config, "vision_config") and tower_of(model) is None):
        return "it has no vision tower"
    takes_features = tower_of(model) is not None and "mm_encoder_outputs" in inspect.signature(model.forward).parameters
    if not takes_features or getattr(model.config, "image_token_id", None) is None:
        return "in this release of transformers it takes no precomputed image features"
    if hasattr(model.config, "visual_indicator_token_ids"):
        return "its images have indicator tokens"
    try:
        return "its whole prompt attends in both directions" if is_prefix_lm(model) else None
    except Unsupported as reason:
        return str(reason)


class Vision:
    def __init__(self, model: Any, adapters: Adapters, is_bidirectional: bool) -> None:
        self._is_bidirectional = is_bidirectional
        self._model = model
        self._placeholder: int = model.config.image_token_id
        self._encoder = ImageEncoder(model, adapters)
        self._rope_index = getattr(model.base_model, "get_rope_index", None)

    def prepare(self, chunks: list[Chunk]) -> ImageBatch | None:
        """Returns None if the pass is plain text, apart from each sequence's `position_shift`."""
        if self._rope_index is not None:
            for chunk in chunks:
                if chunk.images and chunk.cache_state.positions is None:
                    self._lay_out_mrope(chunk)
        if not any(chunk.images and chunk.start < chunk.images[-1].end for chunk in chunks):
            return None
        features: dict[int, torch.Tensor] = {}
        tokens: list[int] = []
        for chunk in chunks:
            features |= self._features(chunk, len(tokens) - chunk.start)
            tokens += chunk.tokens[chunk.start : chunk.end]
        inputs: dict[str, Any] = {} if self._rope_index is None else {"position_ids": self._positions(chunks)}
        lookahead = _lookahead(features, chunks) if self._is_bidirectional else None
        rows = [row for row, token in enumerate(tokens) if token == self._placeholder] if features else []
        embeddings = torch.empty(0)
        if rows:
            # The model expects features for every placeholder, also for one that was sampled or sent as a token id.
            stray = self._stray(next(iter(features.values()))) if len(rows) > len(features) else embeddings
            stacked = torch.stack([features.get(row, stray) for row in rows])
            embeddings, inputs["mm_encoder_outputs"] = stacked[:, 0], {"image": self._encoder.as_output(stacked)}
        return ImageBatch(upload(rows, self._model.device, torch.int64), embeddings, inputs, lookahead)

    def _features(self, chunk: Chunk, offset: int) -> dict[int, torch.Tensor]:
        """Returns the features of the chunk's placeholders, by their position plus `offset`."""
        found: dict[int, torch.Tensor] = {}
        for image in chunk.images:
            if image.start < chunk.end and chunk.start < image.end:
                features = self._encoder.features(image, chunk.adapter)
                places = [at for at in range(image.start, image.end) if chunk.tokens[at] == self._placeholder]
                if len(places) != len(features):
                    raise ValueError(f"an image has {len(features)} features, but {len(places)} placeholders")
                pairs = zip(places, features, strict=True)
                found |= {at + offset: feature for at, feature in pairs if chunk.start <= at < chunk.end}
        return found

    def _stray(self, like: torch.Tensor) -> torch.Tensor:
        """Features that leave a placeholder as it is in a pass without images: a token like any other."""
        embed, features = self._model.get_input_embeddings(), torch.zeros_like(like)
        token = self._placeholder if self._placeholder < embed.num_embeddings else 0
        features[0] = embed(upload([token], like.device))[0]
        return features

    def _lay_out_mrope(self, chunk: Chunk) -> None:
        """An image takes fewer positions than tokens, so the text after it is shifted back."""
        assert self._rope_index is not None
        tokens = torch.tensor([chunk.tokens[: chunk.images[-1].end]])
        types = torch.zeros_like(tokens)
        for image in chunk.images:
            types[0, image.start : image.end] = tokens[0, image.start : image.end] == self._placeholder
        grids = torch.cat([image.inputs["image_grid_thw"] for image in chunk.images])
        positions, shift = self._rope_index(input_ids=tokens, mm_token_type_ids=types, image_grid_thw=grids)
        chunk.cache_state.positions, chunk.cache_state.position_shift = positions[:, 0], int(shift)

    def _positions(self, chunks: list[Chunk]) -> torch.Tensor:
        """Returns `[axes, 1, tokens]`."""
        axes = next(len(known) for chunk in chunks if (known := chunk.cache_state.positions) is not None)
        parts = []
        for chunk in chunks:
            parts.append(torch.tensor(chunk.rope_positions).repeat(axes, 1))
            if chunk.cache_state.positions is not None:
                known = chunk.cache_state.positions[:, chunk.start : chunk.end]
                parts[-1][:, : known.shape[1]] = known
        return upload(torch.cat(parts, 1)[:, None], self._model.device)


def _lookahead(features: dict[int, torch.Tensor], chunks: list[Chunk]) -> list[int]:
    """An unbroken run of placeholders attends in both directions. The scheduler ends no chunk inside an image."""
    lookahead: list[int] = []
    for chunk in chunks:
        rows = range(len(lookahead), len(lookahead) + chunk.end - chunk.start)
        for is_image, run in groupby(rows, features.__contains__):
            count = len(list(run))
            lookahead += reversed(range(count)) if is_image else [0] * count
    return lookahead
