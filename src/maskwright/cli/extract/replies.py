"""Reads a chat completion as a record."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from pydantic_core import from_json

from maskwright.cli.extract.records import Leaf, Record, Span, locate, tree_of
from maskwright.cli.extract.values import as_json
from maskwright.cli.jobs.answers import Answer
from maskwright.endpoint import error_message
from maskwright.engine import ReplyWarning
from maskwright.guided import JsonSchema
from maskwright.guided.json_scanner import JsonScanner, Path
from maskwright.guided.pointers import pointer
from maskwright.guided.validation import InvalidText, Unchecked, check

_CUT = ReplyWarning("reply_cut", "the reply reached its token limit (--max-tokens)")


def error_of(answer: Answer) -> str:
    return error_message(as_json(answer.body))


def read_reply(answer: Answer, schema: JsonSchema, text: str, span: Span) -> Record:
    """`span` is the part of `text` that the model read. Another server may send anything, so the reply is validated."""
    if answer.status_code != 200:
        return Record.failed(f"http_{answer.status_code}", error_of(answer))
    try:
        return _record(answer, schema, text, span)
    except (LookupError, TypeError, AttributeError, ValueError):
        return Record.failed("bad_reply", f"the server did not send a chat completion: {error_of(answer)}")


def _record(answer: Answer, schema: JsonSchema, text: str, span: Span) -> Record:
    choice, status = answer.body["choices"][0], answer.status
    content = choice["message"]["content"] or ""
    # The command has already pointed out the schema's mistakes, once.
    warnings = [
        ReplyWarning(each["code"], each["message"]) for each in answer.warnings if each["code"] != "unknown_keyword"
    ]
    warnings += [_CUT] * (status == "cut")
    try:
        check(schema, content)
    except InvalidText as fault:
        if status == "cut":
            return Record(status, tuple(warnings))
        return Record.failed("invalid_reply", f"the server did not enforce the schema: {fault}")
    except Unchecked as reason:
        warnings.append(ReplyWarning("validation_skipped", f"the reply could not be checked: {reason}"))
    fields = choice.get("fields") or _fields_from_logprobs(content.encode(), choice.get("logprobs") or {})

    def new_leaf(path: Path, value: Any) -> Leaf:
        field = fields.get(pointer(path), {})
        return Leaf(value, field.get("probability"), field.get("overruled", False), locate(value, text, span))

    return Record(status, tuple(warnings), tree_of(from_json(content), new_leaf))


def _fields_from_logprobs(content: bytes, logprobs: Mapping[str, Any]) -> dict[str, Any]:
    """Each value's probability is the product over the tokens that overlap it."""
    tokens = logprobs.get("content") or ()
    pieces = [bytes(token.get("bytes") or token["token"].encode()) for token in tokens]
    if (start := b"".join(pieces).rfind(content)) < 0:  # reasoning may come before it
        return {}
    by_byte = [index for index, piece in enumerate(pieces) for _ in piece][start:]
    sums = [0.0, *accumulate(token["logprob"] for token in tokens)]
    return {
        pointer(value.path): {"probability": math.exp(sums[by_byte[value.end - 1] + 1] - sums[by_byte[value.start]])}
        for value in JsonScanner().scan(content, final=True)
    }
