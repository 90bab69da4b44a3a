"""The two kinds of model. sentence-transformers would cut a long text in silence, so lengths are checked here."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from maskwright.engine import InvalidParameter
from maskwright.pooling.request import PoolingRequest, TextTooLong

_MAX_CHARS_PER_TOKEN = 64
"""No more of a text is read, so that tokenizing it never takes long next to a forward pass."""

Input = str | tuple[str, str]
"""A text, or a query and a document."""


class Sample(NamedTuple):
    """One row of a batch."""

    input: Input
    num_tokens: int


class PoolingModel:
    """Use it from one thread at a time: each call sets the tokenizer's truncation."""

    field: ClassVar[str]
    """The API's name for the texts."""
    subject: ClassVar[str]
    """A sample in a message, with `{}` for the text's place."""

    def __init__(self, name: str, model: Any) -> None:
        self.name, self._model = name, model
        self.max_model_len: int = model.max_seq_length
        self.device: torch.device = model.device
        self._max_chars = _MAX_CHARS_PER_TOKEN * self.max_model_len
        self._num_added_tokens = self._count(self._input(PoolingRequest([]), ""))

    def check(self, request: PoolingRequest) -> None:
        if not self._num_added_tokens < self._max_tokens(request) <= self.max_model_len:
            bounds = f"from {self._num_added_tokens + 1} to {self.max_model_len}"
            raise InvalidParameter("truncate_prompt_tokens", f"truncate_prompt_tokens must be -1, or {bounds}")

    def sample(self, request: PoolingRequest, index: int) -> Sample:
        """Raises `TextTooLong`, unless the text fits or may be truncated."""
        text = request.texts[index]
        if not request.may_truncate and (num_chars := len(request.query) + len(text)) > self._max_chars:
            raise self._too_long(index, f"{num_chars} characters")
        num_tokens = self._count(model_input := self._input(request, text[: self._max_chars]))
        if not request.may_truncate and num_tokens > self.max_model_len:
            raise self._too_long(index, f"{num_tokens} tokens")
        return Sample(model_input, min(num_tokens, self._max_tokens(request)))

    def forward(self, request: PoolingRequest, batch: list[Sample]) -> NDArray[np.float32]:
        inputs = [sample.input for sample in batch]
        truncation = {"text": {"max_length": self._max_tokens(request)}}
        return self._run(request, inputs, batch_size=len(batch), show_progress_bar=False, processing_kwargs=truncation)

    def _max_tokens(self, request: PoolingRequest) -> int:
        asked = request.truncate_prompt_tokens
        return self.max_model_len if asked is None or asked == -1 else asked

    def _count(self, model_input: Input) -> int:
        """With the special tokens, and with the model's default prompt or its template."""
        prompt = self._model.prompts.get(self._model.default_prompt_name)
        whole = {"text": {"truncation": False, "verbose": False}}
        return self._model.preprocess([model_input], prompt, processing_kwargs=whole)["input_ids"].numel()

    def _too_long(self, index: int, size: str) -> TextTooLong:
        place = f"{self.field}[{index}]"
        return TextTooLong(
            place,
            f"{self.subject.format(place)} has {size}, and the model's maximum context length is {self.max_model_len} "
            "tokens: split the text, or send truncate_prompt_tokens: -1 to have its end cut off",
        )

    def _input(self, request: PoolingRequest, text: str) -> Input:
        raise NotImplementedError

    def _run(self, request: PoolingRequest, inputs: list[Input], **options: Any) -> NDArray[np.float32]:
        raise NotImplementedError


class Embedder(PoolingModel):
    field = "input"
    subject = "{}"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self._dimensions: int = model.get_embedding_dimension()

    def check(self, request: PoolingRequest) -> None:
        super().check(request)
        if request.dimensions is not None and not 0 < request.dimensions <= self._dimensions:
            raise InvalidParameter("dimensions", f"dimensions must be from 1 to {self._dimensions}")

    def _input(self, request: PoolingRequest, text: str) -> Input:
        return text

    def _run(self, request: PoolingRequest, inputs: list[Input], **options: Any) -> NDArray[np.float32]:
        is_shortened = request.dimensions not in (None, self._dimensions)
        return self._model.encode(inputs, truncate_dim=request.dimensions, normalize_embeddings=is_shortened, **options)


class Reranker(PoolingModel):
    field = "documents"
    subject = "{} with the query"

    def __init__(self, name: str, model: Any) -> None:
        if model.num_labels != 1:
            raise ValueError(f"it is a classifier with {model.num_labels} labels, and a reranker gives one score")
        super().__init__(name, model)

    def _input(self, request: PoolingRequest, text: str) -> Input:
        if request.max_tokens_per_doc is not None:
            text = self._first_tokens(text, request.max_tokens_per_doc)
        return request.query[: self._max_chars], text

    def _first_tokens(self, text: str, count: int) -> str:
        tokens = self._model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        spans = tokens["offset_mapping"]
        return text if len(spans) <= count else text[: spans[count - 1][1]]

    def _run(self, request: PoolingRequest, inputs: list[Input], **options: Any) -> NDArray[np.float32]:
        # Some checkpoints ask for raw logits, and the API's scores are from 0 to 1.
        return self._model.predict(inputs, activation_fn=torch.sigmoid, **options)
