"""Learns a template's tool-call format."""

import re
from typing import Any

from maskwright.guided.calls.syntax import INDEX, NAME, SLOT, CallSyntax, Pairs
from maskwright.templates.probing.frame import Frame, with_slots
from maskwright.templates.probing.pairs import NUMBER, UnknownFormat, find_pairs
from maskwright.templates.probing.samples import KEY, MARK, RESULT, Samples, calling

_JSON_ARGUMENTS = re.compile(rf'\{{\s*"{KEY}":\s*{NUMBER}\s*\}}')
_PAIR = re.compile(f"{KEY}.*?{NUMBER}", re.DOTALL)
_MARKER = re.compile(r"<[^<>\s\0]+>|\[[A-Z_]+\]|<[^\0]+")


class CallProbe:
    """Raises `UnknownFormat`."""

    def __init__(self, samples: Samples, frame: Frame) -> None:
        self._samples, self._frame = samples, frame
        is_json = _JSON_ARGUMENTS.search(samples.reply(calling({KEY: NUMBER})))
        self._arguments = _JSON_ARGUMENTS if is_json else _PAIR
        self.stop = ""
        """A token that ends only turns with calls."""
        self.syntax = self._with_content(self._calls(bool(is_json)))

    def _split(self, count: int, **fields: Any) -> list[str]:
        """Renders `count` calls, and returns the text before, between and after their arguments."""
        text = self._samples.reply(calling(*[{KEY: NUMBER}] * count, **fields))
        parts = self._arguments.split(with_slots(text))
        return parts if len(parts) == count + 1 and all(NAME in part for part in parts[:-1]) else []

    def _calls(self, is_json: bool) -> CallSyntax:
        samples, frame = self._samples, self._frame
        if not (one := self._split(1)):
            raise UnknownFormat("a call is not a name followed by its arguments")
        head, three = frame.head(one[0]), self._split(3)
        between = self._numbered(three[1], three[2]) if three and three[0] == one[0] else None
        markup = head + (between or "")
        closing, self.stop = frame.to_end(one[1], markup)
        if one[1].strip() == closing.strip() and not self.stop:  # only the result's header ends the turn
            call = calling({KEY: NUMBER})
            alone, answered = samples.reply(call), samples.reply(call, RESULT)
            self.stop = samples.first_token(answered[len(alone) :].lstrip()) if answered.startswith(alone) else ""
        closings = [closing]
        if between is not None:
            # A model decides to call again only where the two texts part, so it must be able to stop there.
            closings += [samples.shared_start(three[3], between), frame.to_end(three[3], markup)[0]]
        syntax = CallSyntax(
            (head,), between, tuple(dict.fromkeys(each for each in closings if each.startswith(closing)))
        )
        return syntax if is_json else self._with_pairs(syntax)

    def _numbered(self, second: str, third: str) -> str | None:
        """The text between two calls, with a slot for a number that counts them. None if more than that differs."""
        one, other = self._samples.pieces(second), self._samples.pieces(third)
        pairs = list(zip(one, other, strict=False))
        if len(one) != len(other) or any(a != b and not (a + b).isdecimal() for a, b in pairs):
            return None
        return "".join(a if a == b else INDEX for a, b in pairs)

    def _with_pairs(self, syntax: CallSyntax) -> CallSyntax:
        """So far the heads run to the first key, and the rest from the last value. This moves the pairs' part out."""
        samples, frame = self._samples, self._frame
        [start], between, closing = syntax.heads, syntax.next_head, syntax.closings[0]
        call_end = samples.shared_start(closing, between or closing).rstrip()
        empty = frame.to_end(frame.head(with_slots(samples.reply(calling({})))), syntax.markup)[0]
        empty = empty.removesuffix(closing.removeprefix(call_end))
        head = samples.shared_start(start, empty)
        if head == start:  # the opening must not be empty
            head = head.removesuffix(samples.pieces(head)[-1])
        opening = start.removeprefix(head)
        if SLOT.search(opening) or not (between or opening).endswith(opening):
            raise UnknownFormat("a call without arguments starts unlike one with them")
        pairs: Pairs = find_pairs(samples, opening, call_end, empty.removeprefix(head))
        next_head = between and between.removeprefix(call_end).removesuffix(opening)
        closings = tuple(each.removeprefix(call_end) for each in syntax.closings)
        return CallSyntax((head,), next_head, closings, pairs=pairs)

    def _with_content(self, syntax: CallSyntax) -> CallSyntax:
        samples, frame = self._samples, self._frame
        if any(token in frame.stops for token in samples.tokens_in(syntax.next_head or "")):
            syntax = syntax._replace(next_head=None, closings=syntax.closings[:1])
        [head] = syntax.heads
        if frame.header:
            before, _, head = "".join(self._split(1, content=MARK)[:1]).partition(MARK)
            head = head.lstrip().removesuffix(syntax.pairs.opening if syntax.pairs else "")
            ends = {frame.end, *frame.stops}.difference(samples.tokens_in(syntax.markup))
            if before != frame.before or ends.intersection(samples.tokens_in(head)):
                head = ""
        tag = _MARKER.match(head)
        marker, footer = samples.first_token(head) or (tag[0] if tag else ""), ""
        if frame.end and frame.end in syntax.markup:  # it cannot be a stop token, so the guide must end the content
            stops = [token for token in samples.tokens_in(frame.tail) if token not in syntax.markup]
            marker, footer = frame.end, (frame.tail.partition(stops[0])[0] if stops else frame.tail).strip()
            self.stop = self.stop or "".join(stops[:1])
        return syntax._replace(
            heads=(*syntax.heads, *self._reordered(syntax.heads[0])),
            marker=marker,
            head_after_content=head if marker and head.startswith(marker) else "",
            header=frame.header,
            footer=footer,
        )

    def _reordered(self, head: str) -> list[str]:
        """Where a header names a channel, a model may write the tool's name after that, as well as before it."""
        channel = self._samples.first_token(self._frame.header)
        found = channel and re.fullmatch(rf"(\s.*{NAME})({re.escape(channel)}\w+)(.*)", head, re.DOTALL)
        return [found[2] + found[1] + found[3]] if found else []
