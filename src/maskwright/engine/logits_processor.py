"""Constrained decoding for transformers' `generate`."""

from collections.abc import Iterable
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers

from maskwright.engine.checks import check_integer
from maskwright.engine.errors import GenerationError
from maskwright.engine.sampling.masks import mask_with_torch
from maskwright.guided import Constraint, Vocabulary, load_backend
from maskwright.guided.masks import Mask, mask_of
from maskwright.guided.protocol import Backend, MasksWithin, Matcher

_backends: WeakKeyDictionary[Any, dict[tuple[Any, ...], tuple[Vocabulary, Backend]]] = WeakKeyDictionary()
"""Cached per tokenizer, because building a `Vocabulary` takes far longer than compiling a constraint."""


class LogitsProcessor(transformers.LogitsProcessor):
    """Constrains each row of `model.generate(..., logits_processor=[this])` to `constraint`.

    `stop_ids` must be tokens at which `generate` stops, and defaults to the tokenizer's EOS. Pass the same
    `max_new_tokens` as to `generate`, and the output is completed before the budget runs out.

    An instance can be reused by consecutive `generate` calls, but not by concurrent ones: any input other than the
    previous input plus one token resets it. Assisted generation rolls tokens back, so it is not supported.
    """

    def __init__(
        self,
        tokenizer: Any,
        constraint: Constraint,
        stop_ids: Iterable[int] | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        if max_new_tokens is not None:
            check_integer("max_new_tokens", max_new_tokens, 1)
        self._vocabulary, backend = _backend(tokenizer, None if stop_ids is None else tuple(stop_ids))
        self._guide = backend.compile(constraint)
        self._budget = max_new_tokens
        self._previous: torch.Tensor | None = None
        self._prompt_length = 0
        self._matchers: list[Matcher | None] = []
        """One matcher per batch row. None once the row has stopped, or is a beam that violated the constraint."""

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.FloatTensor:
        self._update_matchers(input_ids.to("cpu", copy=True))
        if scores.isnan().any() or scores.isposinf().any():
            raise GenerationError("non_finite_logits", "the model gave NaN or infinite logits")
        stop = mask_of(self._vocabulary.stop_ids, self._vocabulary.size)
        masks = [
            self._mask(matcher, input_ids.shape[1] - self._prompt_length) if matcher else stop
            for matcher in self._matchers
        ]
        return cast(torch.FloatTensor, self._masked(scores, masks))

    def _mask(self, matcher: Matcher, length: int) -> Mask:
        return matcher.mask() if self._budget is None else cast(MasksWithin, matcher).mask_within(self._budget - length)

    def _update_matchers(self, input_ids: torch.Tensor) -> None:
        previous, self._previous = self._previous, input_ids
        length = input_ids.shape[1] - self._prompt_length
        if previous is not None and input_ids[:, :-1].shape == previous.shape and length != self._budget:
            # Beam search reorders and repeats rows, so a row may continue any row of the last call.
            continues = (input_ids[:, None, :-1] == previous).all(-1)
            if continues.any(1).all():
                in_place = continues.diagonal().tolist()
                replies = input_ids[:, self._prompt_length :]
                self._matchers = [
                    self._advanced(matcher, reply[-1:]) if same else self._advanced(self._guide.matcher(), reply)
                    for matcher, reply, same in zip(self._matchers, replies, in_place, strict=True)
                ]
                # `generate` returns once all rows have stopped. So with no live matcher, this is a new call whose
                # prompt is the previous output.
                if any(self._matchers):
                    return
        self._prompt_length = input_ids.shape[1]
        self._matchers = [self._guide.matcher() for _ in input_ids]

    def _advanced(self, matcher: Matcher | None, tokens: torch.Tensor) -> Matcher | None:
        stops = self._vocabulary.stop_ids
        size = self._vocabulary.size
        accepted = matcher and all(
            token < size and token not in stops and matcher.advance(token) for token in tokens.tolist()
        )
        return matcher if accepted else None

    def _masked(self, scores: torch.Tensor, masks: list[Mask]) -> torch.Tensor:
        pool = np.stack(masks)
        if not pool.any(axis=1).all():
            raise GenerationError("empty_mask", "the guide allows no token here, and the text is not complete")
        bias = torch.zeros_like(scores)
        bias[:, self._vocabulary.size :] = -torch.inf
        rows = torch.arange(len(scores), device=scores.device)
        mask_with_torch(bias[:, : self._vocabulary.size], torch.from_numpy(pool).to(scores.device), rows)
        masked = scores + bias
        # If another processor, such as min_new_tokens, banned every token that the guide allows, the guide wins.
        return torch.where(masked.isneginf().all(-1, keepdim=True), bias, masked)


def _backend(tokenizer: Any, stop_ids: tuple[int, ...] | None) -> tuple[Vocabulary, Backend]:
    known = _backends.setdefault(tokenizer, {})
    key = (len(tokenizer), tokenizer.eos_token_id, stop_ids)
    if key not in known:
        vocabulary = Vocabulary.from_tokenizer(tokenizer, stop_ids=stop_ids)
        known[key] = (vocabulary, load_backend("native", vocabulary))
    return known[key]
