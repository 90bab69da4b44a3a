"""`Delta`s as a text completion."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

from maskwright.engine import Logprob
from maskwright.runtime import Delta, Finish
from maskwright.server.protocols.choices.formatter import ChoicesFormatter, reasoning_fields
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.protocols.formatter import Json, finite_logprob, token_text


class CompletionFormatter(ChoicesFormatter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"
    _body: CompletionBody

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

    def _visible(self, delta: Delta) -> Delta:
        if self._body.only_echoes:
            self._usage.completion_tokens -= len(delta.tokens)
            finish = delta.finish and Finish("length", cached_tokens=delta.finish.cached_tokens)
            delta = Delta(delta.index, finish=finish, echo=delta.echo)
        return super()._visible(replace(delta, content=delta.echo.text + delta.content) if delta.echo else delta)

    def _logprobs(self, delta: Delta) -> Json:
        echoed = delta.echo.logprobs if delta.echo else ()
        if delta.echo:  # the prompt's tokens may start with a BOS or a space that its text lacks
            self._text_offsets[delta.index] = len(delta.echo.text) - sum(map(_chars, echoed))
        tokens, offsets = [*echoed, *(token.logprob for token in delta.tokens if token.logprob)], []
        for token in tokens:
            offsets.append(max(0, self._text_offsets[delta.index]))
            self._text_offsets[delta.index] += _chars(token)
        unscored, scored = ([None], tokens[1:]) if echoed else ([], tokens)
        tops = ({token_text(top): finite_logprob(top) for top in (*token.top, token)} for token in scored)
        return {
            "tokens": list(map(token_text, tokens)),
            "token_logprobs": [*unscored, *map(finite_logprob, scored)],
            "top_logprobs": [*unscored, *tops],
            "text_offset": offsets,
        }


def _chars(token: Logprob) -> int:
    """A character belongs to the token that holds its first byte."""
    return sum(byte & 0xC0 != 0x80 for byte in token.piece)
