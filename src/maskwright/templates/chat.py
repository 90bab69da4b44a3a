"""Renders a conversation to text with a chat template, whole, whatever that template supports."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import jinja2

from maskwright.templates import fallbacks, history
from maskwright.templates.control_tokens import ControlTokens
from maskwright.templates.errors import PromptError
from maskwright.templates.image_parts import IMAGE_MARK, as_parts
from maskwright.templates.messages import Conversation, alternating, with_instructions
from maskwright.templates.probing.samples import CALL_ID, KEY, MARK, QUESTION, RESULT, VALUE, Samples, calling
from maskwright.templates.tools import Tools
from maskwright.templates.turn import learn_turn

_HISTORY_MARK = re.compile(r"Maskwright0mark\d+x")


class _Arrangement(NamedTuple):
    """One way to put a conversation to the template."""

    rewrite: Callable[[Conversation], Conversation]
    order: Callable[[Conversation, bool], Conversation] | None
    instructions: Sequence[str]
    options: Mapping[str, Any]


class ChatTemplate:
    """The tokenizer's template, or `source` (Jinja) if given. transformers runs it in Jinja's sandbox."""

    def __init__(self, tokenizer: Any, source: str | None, stop_ids: Collection[int]) -> None:
        self._tokenizer, self._source = tokenizer, source
        self._needs_parts = False
        if source is not None:
            self._check_source(source)
        self._needs_parts = not self._shows(MARK) and self._shows(as_parts(MARK))
        samples = Samples(self._apply, tokenizer)
        self.turn = learn_turn(samples, stop_ids)
        self._spelling, self._lists_tools = samples.spelling, samples.lists_tools
        self._has_system = MARK in samples.whole([{"role": "system", "content": MARK}, QUESTION], **samples.options)
        self._has_documents = MARK in samples.whole([QUESTION], documents=[{"title": "A", "text": MARK}])
        self._shows_ids = bool(CALL_ID.search(samples.reply(calling({KEY: VALUE}), RESULT)))
        markup = [str(source or tokenizer.chat_template), *samples.rendered, self.turn.calls.markup]
        self.control_tokens = ControlTokens(tokenizer, "\0".join(markup))

    def render(
        self,
        conversation: Conversation,
        tools: Tools | None,
        documents: Sequence[Mapping[str, str]],
        options: Mapping[str, Any],
    ) -> str:
        """Returns text for `control_tokens.encode`. `options` are keywords of `apply_chat_template`."""
        escape = self.control_tokens.escape
        think_tags = [tag.strip() for tag in self.turn.thinking or ()]  # templates cut earlier reasoning at them
        conversation = [escape(each, think_tags if each["role"] == "assistant" else ()) for each in conversation]
        if self.turn.calls.pairs:
            conversation = list(map(history.with_object_arguments, conversation))
        if tools and not tools.must_call and not self.turn.has_own_calls:
            conversation = fallbacks.ask_for_answer(conversation, escape(tools.answer))
        marked, marks = ([], set()) if history.is_plain(conversation) else history.with_marks(conversation)
        options, lossy, refusal = escape(options), None, None
        for arrangement in self._arrangements(tools, escape(documents)):
            try:
                text = self._arranged(conversation, arrangement, options)
            except Exception as error:  # a template can raise any exception
                refusal = refusal or error
                continue
            with suppress(Exception):
                if not marks or marks.issubset(_HISTORY_MARK.findall(self._arranged(marked, arrangement, options))):
                    return text
            lossy = lossy or text
        if lossy is None:
            raise PromptError(f"the chat template rejected the messages: {refusal}", "messages") from refusal
        return lossy

    def _arrangements(self, tools: Tools | None, documents: Sequence[Mapping[str, str]]) -> Iterator[_Arrangement]:
        """From the one that changes least. What the template has no place for goes in the system message."""
        turn, syntax = self.turn, self.turn.calls
        given: dict[str, Any] = {"documents": documents} if documents and self._has_documents else {}
        told = [fallbacks.describe_documents(documents)] if documents and not given else []
        definitions = self.control_tokens.escape([tool.definition() for tool in tools.offered] if tools else [])
        # A model that was not trained on tools is told only after a result, or it would skip the call.
        answer = (
            self.control_tokens.escape(tools.answer) if tools and turn.has_own_calls and not tools.must_call else ""
        )
        told_last = [fallbacks.describe_answer(answer)] if answer else []
        # Calls become content, so a format with a header of its own cannot be used for them.
        as_text = partial(
            fallbacks.spell_out_calls, syntax=fallbacks.CALL_SYNTAX if syntax.header or syntax.footer else syntax
        )
        rewrites: list[Callable[[Conversation], Conversation]] = [as_text]
        if turn.has_own_calls:
            rewrites.insert(0, partial(history.fit_calls, syntax=syntax, shows_ids=self._shows_ids))
        ways = list(product(rewrites, (None, alternating, history.in_strict_order)))
        if tools and turn.has_own_calls and self._lists_tools:
            yield from (_Arrangement(*way, [*told, *told_last], {**given, "tools": definitions}) for way in ways)
        described = [fallbacks.describe_tools(definitions, tools, syntax)] if tools else []
        yield from (_Arrangement(*way, [*told, *described, *told_last], given) for way in ways)

    def _arranged(self, conversation: Conversation, arrangement: _Arrangement, options: Mapping[str, Any]) -> str:
        conversation = with_instructions(arrangement.rewrite(conversation), arrangement.instructions)
        if arrangement.order:
            conversation = arrangement.order(conversation, self._has_system)
        elif not self._has_system and any(message["role"] == "system" for message in conversation):
            conversation = alternating(conversation, keeps_system=False)
        return self._apply(list(map(self._spelling.apply, conversation)), **arrangement.options, **options)

    def _apply(self, conversation: Conversation, **options: Any) -> str:
        return self._tokenizer.apply_chat_template(
            list(map(self._with_parts, conversation)), chat_template=self._source, tokenize=False, **options
        )

    def _with_parts(self, message: dict[str, Any]) -> dict[str, Any]:
        content = message["content"]
        needs_parts = isinstance(content, str) and (self._needs_parts or IMAGE_MARK in content)
        return {**message, "content": as_parts(content)} if needs_parts else message

    def _shows(self, content: object) -> bool:
        """Some multimodal templates loop over a message's parts, and render nothing for a string."""
        try:
            return MARK in self._apply([{"role": "user", "content": content}])
        except Exception:  # no template, or one that rejects this content
            return False

    def _check_source(self, source: str) -> None:
        if not source.strip():
            raise PromptError("the chat template is empty", "chat_template")
        try:
            self._apply([QUESTION])
        except jinja2.TemplateSyntaxError as error:
            message = f"the chat template is not valid Jinja: line {error.lineno}: {error.message}"
            raise PromptError(message, "chat_template") from None
        except Exception:  # the template compiles, and only rejects this sample
            return
