"""Detects the visible symptoms of a bad reply. `verdict` decides their cause."""

import re
from collections.abc import Collection, Iterator
from enum import StrEnum

import numpy as np

from maskwright.doctor.experiments import MOST_TOKENS, Observation
from maskwright.guided import Choice, Grammar, JsonSchema, Regex
from maskwright.guided.backends.judge import judge, starts_well
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.validation import InvalidText, Unchecked
from maskwright.templates.tools import Tools

_LOOP_TOKENS = 128  # wait this long before aborting a loop, since valid output such as twenty zeros repeats too
_LONGEST_PERIOD = 200
_LOOK_BACK_CHARS = 2000
_START_CHARS = 12
_CHAT_MARKUP = re.compile(
    r"\A\s*(assistant|model) *\n|<\|(im_start|im_end|eot_id|end)\|>|<(start|end)_of_turn>|\sUSER: .*\sASSISTANT:",
    re.DOTALL,
)
_CALL = re.compile(r'"name":\s*"([^"]+)",\s*"(?:arguments|parameters)"|<function=([^>]+)>')


class Symptom(StrEnum):
    """Each value completes a sentence that starts with "The reply", or "The request" if there is no reply."""

    REFUSED = "is refused"
    ERROR = "fails"
    EMPTY = "is empty"
    BLANK = "is blank"
    RUNAWAY = "runs away in whitespace"
    LOOP = "loops"
    MARKUP = "runs into chat markup"
    INVALID = "breaks its constraint"
    UNPARSED_REASONING = "has the model's reasoning in its content"
    BAD_CALL = "makes a call that fits none of its tools"
    UNPARSED_CALL = "has a tool call as plain text"
    NO_CALL = "makes no call, though one is required"
    CUT = "is cut at its token limit"
    ENDLESS = "goes on and on"


def symptoms(
    reply: Observation, constraint: AnyConstraint | None, stop_ids: Collection[int] = (), tools: Tools | None = None
) -> tuple[Symptom, ...]:
    """Returns the symptoms of `reply`, the most significant first.

    `stop_ids` are the model's own stop tokens. With `tools`, the reply's `calls` are checked against them.
    """
    if reply.failed:
        return (Symptom.REFUSED if reply.ending == "refused" else Symptom.ERROR,)
    found = tuple(_symptoms(reply, None if reply.calls else constraint, stop_ids))
    if tools is None or reply.ending != "stop":
        return found
    return (*(each for each in found if each != Symptom.EMPTY or not reply.calls), *_call_symptoms(reply, tools))


def _symptoms(reply: Observation, constraint: AnyConstraint | None, stop_ids: Collection[int]) -> Iterator[Symptom]:
    text, ended = reply.text, reply.ending == "stop"
    if not text.strip():
        yield Symptom.BLANK if text else Symptom.EMPTY
    # Indented code and rows of zeros are legitimate, so the thresholds are higher if the reply stopped by itself.
    elif runaway_start(text, 256 if ended else 24) is not None:
        yield Symptom.RUNAWAY
    elif loop_start(text, 1000 if ended else 32) is not None:
        yield Symptom.LOOP
    if passed_stop(reply, stop_ids) is not None or (constraint is None and _CHAT_MARKUP.search(text)):
        yield Symptom.MARKUP
    if not ended:
        if _starts_wrong(constraint, text):
            yield Symptom.INVALID
        yield Symptom.CUT if reply.ending == "length" else Symptom.ENDLESS
    elif constraint is not None and text.strip() and _breaks(constraint, text):
        _, reasons, answer = text.rpartition("</think>")
        yield Symptom.UNPARSED_REASONING if reasons and not _breaks(constraint, answer.strip()) else Symptom.INVALID


def _call_symptoms(reply: Observation, tools: Tools) -> Iterator[Symptom]:
    schemas = {tool.name: JsonSchema(tool.schema) for tool in tools.callable}
    if any(name not in schemas or _breaks(schemas[name], arguments or "{}") for name, arguments in reply.calls):
        yield Symptom.BAD_CALL
    elif not reply.calls and schemas.keys() & set(map("".join, _CALL.findall(reply.text))):
        yield Symptom.UNPARSED_CALL
    elif not reply.calls and tools.must_call:
        yield Symptom.NO_CALL


def seen_enough(text: str, tokens: int, patience: int = MOST_TOKENS) -> bool:
    """Whether to abort a reply in progress: it reached `patience`, ends in long whitespace, loops or stays empty."""
    if tokens >= patience or (tokens >= 24 and len(text) - len(text.rstrip()) >= 48):
        return True
    if tokens < _LOOP_TOKENS or tokens % 16:
        return False
    return not text or loop_start(text[-_LOOK_BACK_CHARS:], min(len(text), _LOOK_BACK_CHARS) // 2) is not None


def runaway_start(text: str, least_chars: int = 24) -> int | None:
    """Where the first run of at least `least_chars` of whitespace begins."""
    return next((run.start() for run in re.finditer(r"\s+", text) if len(run[0]) >= least_chars), None)


def loop_start(text: str, least_chars: int = 32) -> int | None:
    """Returns the offset of the longest span, if `least_chars` or more, that repeats one unit at least 3 times."""
    codes = np.array([ord(char) for char in text])
    longest, start = least_chars - 1, None
    for period in range(1, min(_LONGEST_PERIOD, len(text) // 3) + 1):
        breaks = np.flatnonzero(np.r_[True, codes[period:] != codes[:-period], True])
        widest = int(np.diff(breaks).argmax())
        length = int(breaks[widest + 1] - breaks[widest]) - 1 + period
        if length > longest and length >= 3 * period:
            longest, start = length, int(breaks[widest])
    return start


def passed_stop(reply: Observation, stop_ids: Collection[int]) -> int | None:
    """Returns the index of the first stop token after which generation continued."""
    return next((index for index, token in enumerate(reply.tokens[:-1]) if token.id in stop_ids), None)


def _starts_wrong(constraint: AnyConstraint | None, text: str) -> bool:
    """Markup does not count: it may open reasoning or a call, which the constraint does not cover."""
    if not isinstance(constraint, JsonSchema | Regex | Choice | Grammar) or text.lstrip().startswith(("<", "[T")):
        return False
    return not starts_well(constraint, text[:_START_CHARS].rstrip("\ufffd"))


def _breaks(constraint: AnyConstraint, text: str) -> bool:
    try:
        judge(constraint, text)
    except InvalidText:
        return True
    except Unchecked:
        pass
    return False
