"""Turns a conversation or a raw text into prompt tokens."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import jinja2

from maskwright.templates import fallbacks
from maskwright.templates.capabilities import MARK, probe_capabilities
from maskwright.templates.control_tokens import ControlTokens
from maskwright.templates.errors import FarTooLong, PromptError
from maskwright.templates.history import fit_calls
from maskwright.templates.image_parts import IMAGE_MARK, as_parts
from maskwright.templates.image_tokens import ProcessedImage, expand
from maskwright.templates.messages import Conversation, Message, alternating, normalize, with_instructions
from maskwright.templates.think_tags import THINK_TAGS
from maskwright.templates.tools import Tools

MAX_PROMPT_CHARS = 4_000_000
"""About a million tokens. Tokenizing that takes seconds, and some hundred bytes of memory per character."""


class PromptRenderer:
    """Renders prompts with the tokenizer's chat template, or with `chat_template` (Jinja source) if given.

    A template is never guessed from the model's name. transformers runs it in Jinja's sandbox. Given a `context`
    length, the methods reject a far longer prompt without tokenizing all of it.
    """

    def __init__(self, tokenizer: Any, chat_template: str | None = None) -> None:
        self._tokenizer = tokenizer
        self._template = chat_template
        self.has_template = bool(chat_template or tokenizer.chat_template)
        self._bos = _leading_tokens(tokenizer)
        # These names are arguments of `apply_chat_template`, so a variable with one could replace the template.
        self._reserved = {"self", "messages", "conversations"} | set(
            inspect.signature(tokenizer.apply_chat_template).parameters
        )
        self._needs_parts = False
        if chat_template is not None:
            self._check_template(chat_template)
        self._needs_parts = not self._shows(MARK) and self._shows(as_parts(MARK))
        self._capabilities = probe_capabilities(self._render, tokenizer.get_added_vocab())
        self.call_syntax = self._capabilities.calls or fallbacks.CALL_SYNTAX
        """The tool-call format: the template's own if it is JSON-based, else Hermes."""
        self._control = ControlTokens(tokenizer, f"{chat_template or tokenizer.chat_template}{self.call_syntax}")

    def text(self, prompt: str, add_special_tokens: bool = True, context: int | None = None) -> list[int]:
        """Tokenizes a raw prompt. Special tokens in the text, such as fill-in-the-middle's, are parsed as such."""
        ids = self._encode(prompt, "prompt", context)
        return self._with_bos(ids) if add_special_tokens else ids

    def chat(
        self,
        messages: Sequence[Message],
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        variables: Mapping[str, Any] | None = None,
        tools: Tools | None = None,
        documents: Sequence[Mapping[str, str]] = (),
        context: int | None = None,
        images: Sequence[ProcessedImage] = (),
    ) -> list[int]:
        """Renders and tokenizes a conversation. `variables`, like Qwen's `enable_thinking`, go to the template.

        `images` has one entry for each `IMAGE_MARK` in the messages.
        """
        if not self.has_template:
            raise PromptError(
                "this model has no chat template: send a raw prompt (/v1/completions), or give one (--chat-template)",
                "messages",
            )
        variables = variables or {}
        for name in sorted(self._reserved.intersection(variables)):
            place = f"chat_template_kwargs.{name}"
            raise PromptError(f"{place} cannot be set: it is not a variable of the template", place)
        try:
            conversation, extras = self._arrange(self._escaped(normalize(messages)), tools, documents)
            variables = self._control.escape(variables)
        except RecursionError:
            raise PromptError("the messages or the tools are nested too deeply", "messages") from None
        text = self._render_leniently(
            conversation,
            add_generation_prompt=add_generation_prompt and not continue_final_message,
            continue_final_message=continue_final_message,
            **extras,
            **variables,
        )
        try:
            text = expand(text, images) if images else text
        except ValueError as error:
            raise PromptError(str(error), "messages") from None
        return self._with_bos(self._encode(text, "messages", context))

    def end_of_turn(self) -> int | None:
        """Returns the added token that ends an assistant turn in the template, or None."""
        question, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": MARK}
        # Some templates have no end-of-turn token, so the next turn's header ends the reply.
        for conversation in ([question, answer], [question, answer, question]):
            try:
                after = self._render(conversation).partition(MARK)[2].lstrip()
            except Exception:  # no template, or one that rejects these messages
                return None
            added: dict[str, int] = self._tokenizer.get_added_vocab()
            if markers := [piece for piece in added if piece and after.startswith(piece)]:
                return added[max(markers, key=len)]
        return None

    def call_markers(self) -> list[int]:
        """Returns the ids of the added tokens that occur in the tool-call markup."""
        markup = " ".join(filter(None, self.call_syntax))
        return [token for name, token in self._tokenizer.get_added_vocab().items() if name in markup]

    def _escaped(self, conversation: Conversation) -> Conversation:
        """An assistant's think tags stay tokens, since templates cut earlier reasoning at them."""
        return [
            self._control.escape(message, but=THINK_TAGS if message["role"] == "assistant" else ())
            for message in conversation
        ]

    def _arrange(
        self, conversation: Conversation, tools: Tools | None, documents: Sequence[Mapping[str, str]]
    ) -> tuple[Conversation, dict[str, Any]]:
        """Returns messages and template arguments. What the template does not support is put in the messages."""
        capabilities, instructions = self._capabilities, []
        extras: dict[str, Any] = {}
        documents = self._control.escape(documents)
        definitions = self._control.escape([tool.definition() for tool in tools.offered] if tools else [])
        if documents and capabilities.has_documents:
            extras["documents"] = list(documents)
        elif documents:
            instructions.append(fallbacks.describe_documents(documents))
        if tools and capabilities.calls:
            extras["tools"] = definitions
        elif tools:
            instructions.append(fallbacks.describe_tools(definitions, tools))
            conversation = conversation if tools.must_call else fallbacks.ask_for_answer(conversation)
        if capabilities.calls and (tools or not capabilities.calls_need_tools):
            conversation = fit_calls(conversation, capabilities)
        else:
            conversation = fallbacks.spell_out_calls(conversation, self.call_syntax)
        conversation = with_instructions(conversation, instructions)
        if not capabilities.has_system and any(message["role"] == "system" for message in conversation):
            conversation = alternating(conversation, keeps_system=False)
        return conversation, extras

    def _render_leniently(self, conversation: Conversation, **options: Any) -> str:
        """Retries with alternating roles, since some templates reject repeated roles or a late system message."""
        try:
            return self._render(conversation, **options)
        except Exception as error:  # a template can raise any exception
            with suppress(Exception):
                return self._render(alternating(conversation, self._capabilities.has_system), **options)
            raise PromptError(f"the chat template rejected the messages: {error}", "messages") from error

    def _render(self, conversation: Conversation, **options: Any) -> str:
        if self._needs_parts or any(IMAGE_MARK in message["content"] for message in conversation):
            conversation = [self._with_parts(message) for message in conversation]
        return self._tokenizer.apply_chat_template(
            conversation, chat_template=self._template, tokenize=False, **options
        )

    def _with_parts(self, message: dict[str, Any]) -> dict[str, Any]:
        content = message["content"]
        return {**message, "content": as_parts(content)} if self._needs_parts or IMAGE_MARK in content else message

    def _shows(self, content: object) -> bool:
        """Some multimodal templates loop over a message's parts, and render nothing for a string."""
        try:
            return MARK in self._render([{"role": "user", "content": content}])
        except Exception:  # no template, or one that rejects this content
            return False

    def _encode(self, text: str, param: str, context: int | None) -> list[int]:
        if len(text) > MAX_PROMPT_CHARS:
            raise PromptError(f"{param} has {len(text):,} characters, and the limit is {MAX_PROMPT_CHARS:,}", param)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise PromptError(f"{param} holds a lone surrogate, which is not text", param) from None
        if context is not None:
            self._check_start(text, param, context)
        return self._tokens(text)

    def _check_start(self, text: str, param: str, context: int) -> None:
        """Raises `FarTooLong` if a prefix has over twice `context` tokens.

        Truncating a text changes only the tokens near the cut, so that margin is safe.
        """
        chars = 16 * context
        while 2 * chars < len(text):
            if (count := len(self._tokens(text[:chars]))) > 2 * context:
                start = f"the first {chars} of the prompt's {len(text)} characters have {count} tokens"
                raise FarTooLong(f"{start}, more than the maximum context length of {context} tokens", param)
            chars *= 2

    def _tokens(self, text: str) -> list[int]:
        return self._control.encode(text)

    def _with_bos(self, ids: list[int]) -> list[int]:
        """Prepends the tokenizer's BOS, unless it is already among the first three tokens, as after whitespace."""
        return ids if not self._bos or self._bos[0] in ids[:3] else self._bos + ids

    def _check_template(self, source: str) -> None:
        if not source.strip():
            raise PromptError("the chat template is empty", "chat_template")
        try:
            self._render([{"role": "user", "content": "Hi"}])
        except jinja2.TemplateSyntaxError as error:
            message = f"the chat template is not valid Jinja: line {error.lineno}: {error.message}"
            raise PromptError(message, "chat_template") from None
        except Exception:  # the template compiles, and only rejects this sample
            return


def _leading_tokens(tokenizer: Any) -> list[int]:
    """Returns the special tokens that the tokenizer prepends. Appended ones, like EOS, do not belong in a prompt."""
    plain = tokenizer.encode("a", add_special_tokens=False)
    framed = tokenizer.encode("a")
    return list(framed[: framed.index(plain[0])])
