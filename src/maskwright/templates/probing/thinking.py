"""Finds the delimiters of a model's reasoning."""

from typing import NamedTuple

from maskwright.templates.probing.samples import KEY, MARK, REASONING_KEYS, TOOL, VALUE, Samples, answer, calling

_THOUGHT = "Maskwright0thought"
_REASONING = dict.fromkeys(REASONING_KEYS, _THOUGHT)
_COMMON = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"))
"""Many templates write no earlier reasoning, and so do not show their delimiters."""


class Delimiters(NamedTuple):
    opening: str
    closing: str

    def after(self, text: str) -> str:
        """`text` without the think block, whole or in part, that it starts with."""
        return text.rpartition(self.closing)[2].replace(self.opening.strip(), "")


def find_delimiters(samples: Samples) -> Delimiters | None:
    call = {KEY: VALUE}
    for variables in ({}, {"enable_thinking": True, "thinking": True}):
        prompt = samples.reply(add_generation_prompt=True, **variables)
        # Some templates write reasoning only before a call.
        for mark, *messages in (
            (MARK, answer(), answer(**_REASONING)),
            (TOOL, calling(call), calling(call, **_REASONING)),
        ):
            plain, reasoned = (samples.reply(message, **variables).rpartition(mark)[0] for message in messages)
            if _THOUGHT in reasoned and (found := _compare(samples, prompt, plain, reasoned)):
                return found
    known = (Delimiters(*pair) for pair in _COMMON)
    return next((pair for pair in known if samples.added.keys() >= set(pair) or _occurs(pair, samples.prompt)), None)


def _occurs(delimiters: Delimiters, text: str) -> bool:
    return delimiters.opening in text or delimiters.closing in text


def _compare(samples: Samples, prompt: str, plain: str, reasoned: str) -> Delimiters | None:
    """`plain` and `reasoned` run to the start of the answer, without reasoning and with it."""
    before, _, after = reasoned.partition(_THOUGHT)
    shared = samples.shared_start(prompt, plain, before)
    opening, in_prompt, in_plain = (text.removeprefix(shared) for text in (before, prompt, plain))
    if prompt_closes := bool(in_prompt.strip()) and after.lstrip().startswith(in_prompt.strip()):
        closing = in_prompt.strip()
    else:  # what a turn without reasoning has too is the answer's header, unless it is an empty block
        closing = after.removesuffix(in_plain).strip() or after.strip()
    if not opening.strip() and not prompt_closes:
        opening = in_prompt
    if not opening.strip() and closing in in_plain:  # every turn has a block, so its start is the end of `shared`
        pieces = samples.pieces(shared.rstrip())
        ends = ("".join(pieces[-count:]) for count in range(1, len(pieces) + 1))
        opening = next((end for end in ends if end not in closing), "")
    is_markup = opening.strip() and ("<" in closing or "[" in closing)
    return Delimiters(opening.rstrip(), closing) if is_markup else None
