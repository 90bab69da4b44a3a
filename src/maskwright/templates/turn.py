"""One description of how a model writes a turn: its reasoning, its content, its tool calls and its end."""

from collections.abc import Collection
from dataclasses import dataclass

from maskwright.guided.calls.syntax import CallSyntax
from maskwright.templates.fallbacks import CALL_SYNTAX
from maskwright.templates.probing.calls import CallProbe
from maskwright.templates.probing.frame import Frame
from maskwright.templates.probing.pairs import UnknownFormat
from maskwright.templates.probing.round_trip import check_round_trip
from maskwright.templates.probing.samples import KEY, VALUE, Samples, calling
from maskwright.templates.probing.thinking import Delimiters, find_delimiters


@dataclass(frozen=True)
class Turn:
    thinking: Delimiters | None
    calls: CallSyntax
    """The template's own format, or else Hermes's. It also has the header of the content."""
    has_own_calls: bool
    fault: str | None
    """Why calls are not in the template's format, if it has one."""
    end: int | None
    """The token after the content. It is among `stops`, unless a call holds it too."""
    stops: frozenset[int]


def learn_turn(samples: Samples, stop_ids: Collection[int]) -> Turn:
    """`stop_ids` are those of the model's configs."""
    thinking = find_delimiters(samples)
    frame = Frame(samples, thinking, [name for name, token in samples.added.items() if token in stop_ids])
    end, fault = samples.added.get(frame.end), None
    if VALUE in samples.reply(calling({KEY: VALUE})):
        try:
            probe = CallProbe(samples, frame)
            check_round_trip(samples, frame, probe.syntax)
        except UnknownFormat as error:
            fault = str(error)
        else:
            stops = (name for name in (frame.end, probe.stop) if name and name not in probe.syntax.markup)
            return Turn(thinking, probe.syntax, True, None, end, frozenset(map(samples.added.__getitem__, stops)))
    calls = CALL_SYNTAX._replace(heads=(frame.header + CALL_SYNTAX.heads[0],), header=frame.header)
    return Turn(thinking, calls, False, fault, end, frozenset(() if end is None else (end,)))
