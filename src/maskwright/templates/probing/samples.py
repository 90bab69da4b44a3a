"""Sample conversations, and the means to compare their renderings."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import product, takewhile
from typing import Any, NamedTuple

from maskwright.guided.calls.syntax import any_of, to_json
from maskwright.templates.messages import Conversation
from maskwright.templates.tools import Tool

# These are plain enough to pass through any template's filters unchanged.
MARK, TOOL, PURPOSE, KEY, VALUE = "Maskwright0reply", "maskwright0tool", "Maskwright0purpose", "a0key", "Some0value"
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
CALL_ID = re.compile(r"mask\dcall")
QUESTION = {"role": "user", "content": "Maskwright0question"}
RESULT = {"role": "tool", "tool_call_id": "mask0call", "name": TOOL, "content": "Maskwright0result"}

_PARAMETERS = {"type": "object", "properties": {KEY: {"type": "string", "description": "A key."}}, "required": []}
_TOOLS = [Tool(TOOL, PURPOSE, _PARAMETERS).definition()]


class Spelling(NamedTuple):
    """What a template needs of an assistant's message."""

    arguments_as_text: bool = False
    null_content: bool = False
    """Whether calls with no content have None for it."""
    empty_reasoning: bool = False
    reasoning_key: str = ""
    """Where the reasoning before a call must be, if the template does not read `reasoning_content`."""

    def apply(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["role"] != "assistant" or not any(self):
            return message
        spelt: dict[str, Any] = {"reasoning_content": "", **message} if self.empty_reasoning else dict(message)
        if self.reasoning_key and "reasoning_content" in message and not message["content"]:
            spelt[self.reasoning_key] = message["reasoning_content"]  # gpt-oss refuses it beside content
        if "tool_calls" in message and self.null_content:
            spelt["content"] = message["content"] or None
        if "tool_calls" in message and self.arguments_as_text:
            spelt["tool_calls"] = [{**call, "function": _as_text(call["function"])} for call in message["tool_calls"]]
        return spelt


def _as_text(function: Mapping[str, Any]) -> dict[str, Any]:
    arguments = function["arguments"]
    return {**function, "arguments": arguments if isinstance(arguments, str) else to_json(arguments)}


def _shared(lists: Iterable[list[str]]) -> list[str]:
    return [first for first, *_ in takewhile(lambda pieces: len(set(pieces)) == 1, zip(*lists, strict=False))]


def answer(**fields: str) -> dict[str, Any]:
    return {"role": "assistant", "content": MARK, **fields}


def calling(*arguments: Mapping[str, Any], **fields: str) -> dict[str, Any]:
    """A message with one call for each of `arguments`."""
    calls = [
        {"id": f"mask{index}call", "type": "function", "function": {"name": TOOL, "arguments": each}}
        for index, each in enumerate(arguments)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls, **fields}


class Samples:
    """`render` takes a conversation and the keywords of `apply_chat_template`."""

    def __init__(self, render: Callable[..., str], tokenizer: Any) -> None:
        self._render = render
        self.added: dict[str, int] = {
            name: token for name, token in tokenizer.get_added_vocab().items() if name.strip()
        }
        self.special = {added.content for added in tokenizer.added_tokens_decoder.values() if added.special}
        self.rendered: list[str] = []
        tokens = any_of(self.added)
        self._token = re.compile(tokens)
        self._piece = re.compile(rf"{tokens}|</?[^<>\s]+>|\w+|.", re.DOTALL)
        self.spelling = Spelling()
        with_tools = self.whole([QUESTION], tools=_TOOLS)
        self.options = {"tools": _TOOLS} if with_tools else {}
        self.lists_tools = PURPOSE in with_tools
        self.spelling = self._find_spelling()
        shown = (key for key in REASONING_KEYS if MARK in self.reply(calling({KEY: VALUE}, **{key: MARK})))
        if (key := next(shown, REASONING_KEYS[0])) != REASONING_KEYS[0]:
            self.spelling = self.spelling._replace(reasoning_key=key)
        self.prompt = self.reply(add_generation_prompt=True)
        """From the question's end to where the model starts to write."""

    def whole(self, conversation: Conversation, **options: Any) -> str:
        """The rendering, or nothing if the template refuses."""
        try:
            self.rendered.append(self._render(list(map(self.spelling.apply, conversation)), **options))
        except Exception:  # a template can raise any exception
            return ""
        return self.rendered[-1]

    def reply(self, *messages: dict[str, Any], **options: Any) -> str:
        """Renders a question and `messages`, and returns the text after the question."""
        return self.whole([QUESTION, *messages], **self.options, **options).partition(QUESTION["content"])[2]

    def pieces(self, text: str) -> list[str]:
        """Splits at added tokens, tags and words, so that a comparison never cuts one."""
        return self._piece.findall(text)

    def tokens_in(self, text: str) -> list[str]:
        return self._token.findall(text)

    def first_token(self, text: str) -> str:
        """The added token that `text` starts with, if any."""
        return found[0] if (found := self._token.match(text)) else ""

    def shared_start(self, *texts: str) -> str:
        return "".join(_shared(map(self.pieces, texts)))

    def shared_end(self, *texts: str) -> str:
        return "".join(_shared(self.pieces(text)[::-1] for text in texts)[::-1])

    def _find_spelling(self) -> Spelling:
        """The one with the least text before a call, since some templates write a message for empty content."""
        arguments = {KEY: VALUE}
        for as_text in (False, True):
            lengths = {}
            for spelling in (Spelling(as_text, null, empty) for null, empty in product((False, True), repeat=2)):
                text = self.reply(spelling.apply(calling(arguments)))
                if VALUE in text and repr(arguments) not in text and "None" not in text:
                    lengths[spelling] = text.find(TOOL)
            if lengths:
                return min(lengths, key=lengths.__getitem__)
        return Spelling()
