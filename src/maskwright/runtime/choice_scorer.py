"""The model's probability of each option of a `Choice`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from maskwright.engine import InvalidParameter, Output, Request, SamplingParams
from maskwright.guided import Choice, Vocabulary
from maskwright.runtime.delta import Finish

MAX_SCORED = 256
"""Options times `n`. Each is a sequence of its own, which finds the prompt in the prefix cache."""

_PARAM = "guided_options.probabilities"


@dataclass(frozen=True)
class ChoiceScorer:
    """Scores each option's tokens followed by the end-of-turn token, so that no option is a prefix of another."""

    request: Request
    option_tokens: Mapping[str, Sequence[int]]
    max_model_len: int

    @classmethod
    def of(
        cls, choice: object, request: Request, vocabulary: Vocabulary, end_of_turn: int, max_model_len: int
    ) -> "ChoiceScorer":
        if not isinstance(choice, Choice):
            raise InvalidParameter(_PARAM, f"{_PARAM} needs a choice constraint, and no tools")
        if len(choice.options) * request.params.n > MAX_SCORED:
            raise InvalidParameter(_PARAM, f"with {_PARAM}, the number of options times n must be at most {MAX_SCORED}")
        option_tokens = {}
        for option in choice.options:
            tokens = vocabulary.encode(option)
            if tokens is None or len(request.prompt) + len(tokens) >= max_model_len:
                fault = "the tokenizer cannot spell" if tokens is None else "the context has no room for"
                raise InvalidParameter(_PARAM, f"{_PARAM}: {fault} the option {option[:60]!r}")
            option_tokens[option] = [*tokens, end_of_turn]
        return cls(request, option_tokens, max_model_len)

    def requests(self, reasoning_ids: Sequence[int]) -> list[Request]:
        """Requests that score each option where the answer stood: after the prompt and the reply's reasoning."""
        prompt = [*self.request.prompt, *reasoning_ids]
        if len(prompt) + max(map(len, self.option_tokens.values())) > self.max_model_len:
            raise InvalidParameter(_PARAM, f"{_PARAM}: the reasoning left no room for the longest option")
        params = SamplingParams(temperature=0, logprobs=0)
        cache_salt, images, adapter = self.request.cache_salt, self.request.images, self.request.adapter
        request = Request(prompt, params, cache_salt=cache_salt, record_stats=False, images=images, adapter=adapter)
        return [replace(request, tokens_to_score=tokens) for tokens in self.option_tokens.values()]

    def with_probabilities(self, finish: Finish, scored: Sequence[Output]) -> Finish:
        """`finish` with the softmax of the options' logprobs. `scored` are the outputs of `requests`, in order."""
        if error := next((each.error for each in scored if each.error), None):
            return finish.failed(error)
        logprobs = [sum(token.logprob for token in each.logprobs) for each in scored]
        best = max(logprobs)
        weights = [math.exp(logprob - best) for logprob in logprobs]
        total = sum(weights)
        shares = {option: weight / total for option, weight in zip(self.option_tokens, weights, strict=True)}
        return replace(finish, probabilities=shares)
