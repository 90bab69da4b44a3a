"""`Delta`s as a text completion."""

from collections import Counter
from functools import cached_property

from maskwright.runtime import Delta
from maskwright.server.protocols.choices.formatter import ChoicesFormatter, reasoning_fields
from maskwright.server.protocols.formatter import Json, finite_logprob, token_text


class CompletionFormatter(ChoicesFormatter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    @cached_property
    def _text_offsets(self) -> Counter[int]:
        """The characters of each choice so far."""
        return Counter()

    def _prompt_holder(self, reply: Json, choice: Json) -> Json:
        return choice

    def _whole_content(self, choice: Delta) -> Json:
        return {"text": choice.content, **reasoning_fields(choice)}

    def _chunk_content(self, delta: Delta, is_first: bool) -> Json:
        return self._whole_content(delta)

    def _logprobs(self, delta: Delta) -> Json:
        tokens, offsets = [token.logprob for token in delta.tokens if token.logprob], []
        for token in tokens:
            offsets.append(self._text_offsets[delta.index])
            # A character belongs to the token that holds its first byte.
            self._text_offsets[delta.index] += sum(byte & 0xC0 != 0x80 for byte in token.piece)
        return {
            "tokens": list(map(token_text, tokens)),
            "token_logprobs": list(map(finite_logprob, tokens)),
            "top_logprobs": [{token_text(top): finite_logprob(top) for top in (*token.top, token)} for token in tokens],
            "text_offset": offsets,
        }
