"""The model's probability of each option of a choice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from maskwright.engine import InvalidParameter, Output, Request, SamplingParams
from maskwright.engine.sequences.reasoning import ReasoningState
from maskwright.guided import Choice, Vocabulary

MAX_SCORED = 256
"""Options times `n`. Each is a sequence of its own, which shares the prompt's pages."""

_PARAM = "guided_options.probabilities"


@dataclass(frozen=True)
class ChoiceScorer:
    """Each option as the tokenizer spells it, followed by the end of the turn, so that none is a prefix of another."""

    spellings: Mapping[str, Sequence[int]]
    vocabulary: Vocabulary
    context: int

    @classmethod
    def of(
        cls, choice: object, request: Request, vocabulary: Vocabulary, end_of_turn: int, context: int
    ) -> "ChoiceScorer":
        if not isinstance(choice, Choice):
            raise InvalidParameter(_PARAM, f"{_PARAM} needs a choice constraint, and no tools")
        if len(choice.options) * request.params.n > MAX_SCORED:
            raise InvalidParameter(_PARAM, f"with {_PARAM}, the number of options times n must be at most {MAX_SCORED}")
        spellings = {}
        for option in choice.options:
            tokens = vocabulary.encode(option)
            if tokens is None or len(request.prompt) + len(tokens) >= context:
                fault = "the tokenizer cannot spell" if tokens is None else "the context has no room for"
                raise InvalidParameter(_PARAM, f"{_PARAM}: {fault} the option {option[:60]!r}")
            spellings[option] = [*tokens, end_of_turn]
        return cls(spellings, vocabulary, context)

    def requests(self, request: Request, output: Output) -> list[Request]:
        """One for each option, in the place of the answer in `output`: after its reasoning, if it has any."""
        thought = takewhile(ReasoningState(request.thinking, self.vocabulary).take, output.token_ids)
        prompt, params = [*request.prompt, *thought], SamplingParams(temperature=0, logprobs=0)
        if len(prompt) + max(map(len, self.spellings.values())) > self.context:
            raise InvalidParameter(_PARAM, f"{_PARAM}: the reasoning left no room for the longest option")
        salt = request.cache_salt
        return [Request(prompt, params, cache_salt=salt, tokens_to_score=tokens) for tokens in self.spellings.values()]

    def count(self, output: Output, scored: Sequence[Output]) -> Output:
        """`output` with the probabilities, from the outputs of `requests`."""
        if error := next((each.error for each in scored if each.error), None):
            return replace(output, finish_reason=None, error=error)
        logprobs = [sum(token.logprob for token in each.logprobs) for each in scored]
        best = max(logprobs)
        weights = [math.exp(logprob - best) for logprob in logprobs]
        total = sum(weights)
        shares = {option: weight / total for option, weight in zip(self.spellings, weights, strict=True)}
        return replace(output, probabilities=shares)
