"""Checks a learned call format: what the template writes must pass the guide, and parse back."""

import json
from typing import Any

from maskwright.guided import ConstraintError, JsonSchema
from maskwright.guided.backends.judge import BYTES
from maskwright.guided.backends.native import NativeBackend
from maskwright.guided.calls.syntax import CallSyntax, type_name
from maskwright.guided.composites import Calls
from maskwright.templates.probing.frame import Frame, without_labelled_ids
from maskwright.templates.probing.pairs import AWKWARD, UnknownFormat
from maskwright.templates.probing.samples import TOOL, Samples, calling


def check_round_trip(samples: Samples, frame: Frame, syntax: CallSyntax) -> None:
    """Raises `UnknownFormat`."""
    if stop := next((token for token in samples.tokens_in(syntax.markup) if token in frame.stops), None):
        raise UnknownFormat(f"a call holds the stop token {stop}")
    arguments: dict[str, Any] = {"a": "007", "b": AWKWARD, "c": -1.5, "d": True, "e": [{"f": "g"}, [2]]}
    if syntax.pairs and len(syntax.pairs.quote) == 1:  # these templates escape nothing
        arguments["b"] = "<d> & é"
    if syntax.pairs and repr(arguments["e"]) in samples.reply(calling(arguments)):  # the guide has JSON in its place
        arguments["e"] = [[2]]
    text = without_labelled_ids(samples.reply(calling(arguments)))
    start, _, end = text.partition(TOOL)
    text = frame.to_end(frame.head(start) + TOOL + end, syntax.markup)[0]

    schema = {"type": "object", "properties": {key: {"type": type_name(value)} for key, value in arguments.items()}}
    calls = Calls(syntax, {TOOL: JsonSchema(schema, "any", "any")}, most=1, must_call=True)
    try:
        matcher = NativeBackend(BYTES).compile(calls).matcher()
    except ConstraintError as error:
        raise UnknownFormat(f"its guide does not compile: {error}") from None
    if not (all(map(matcher.advance, text.encode())) and matcher.is_complete):
        raise UnknownFormat("the guide refuses a call that the template wrote")
    read = "".join(piece.text for piece in calls.reader().read(text, final=True))
    try:
        is_same = json.loads(read) == arguments
    except ValueError:
        is_same = False
    if not is_same:
        raise UnknownFormat("a call that the template wrote does not parse back")
