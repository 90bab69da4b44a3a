"""Turns a conversation or a raw text into prompt tokens."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from maskwright.templates.chat import ChatTemplate
from maskwright.templates.errors import FarTooLong, PromptError
from maskwright.templates.image_tokens import ProcessedImage, expand
from maskwright.templates.messages import Message, normalize
from maskwright.templates.tools import Tools

MAX_PROMPT_CHARS = 4_000_000
"""About a million tokens. Tokenizing that takes seconds, and some hundred bytes of memory per character."""


class PromptRenderer:
    """Renders prompts with the tokenizer's chat template, or with `chat_template` (Jinja source) if given.

    A template is never guessed from the model's name. `stop_ids` are those of the model's configs, which a call format
    must do without. Given a `context` length, the methods reject a far longer prompt without tokenizing all of it.
    """

    def __init__(self, tokenizer: Any, chat_template: str | None = None, stop_ids: Collection[int] = ()) -> None:
        self._tokenizer = tokenizer
        self.has_template = bool(chat_template or tokenizer.chat_template)
        self._bos = _leading_tokens(tokenizer)
        # These names are arguments of `apply_chat_template`, so a variable with one could replace the template.
        self._reserved = {"self", "messages", "conversations"} | set(
            inspect.signature(tokenizer.apply_chat_template).parameters
        )
        self._template = ChatTemplate(tokenizer, chat_template, {*stop_ids, *eos_ids(tokenizer)})
        self.turn = self._template.turn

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
        options = {
            **variables,
            "add_generation_prompt": add_generation_prompt and not continue_final_message,
            "continue_final_message": continue_final_message,
        }
        try:
            text = self._template.render(normalize(messages), tools, documents, options)
        except RecursionError:
            raise PromptError("the messages or the tools are nested too deeply", "messages") from None
        try:
            text = expand(text, images) if images else text
        except ValueError as error:
            raise PromptError(str(error), "messages") from None
        return self._with_bos(self._encode(text, "messages", context))

    def call_markers(self) -> list[int]:
        """Returns the ids of the added tokens that occur in the tool-call markup."""
        markup = self.turn.calls.markup
        return [token for name, token in self._tokenizer.get_added_vocab().items() if name in markup]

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
        return self._template.control_tokens.encode(text)

    def _with_bos(self, ids: list[int]) -> list[int]:
        """Prepends the tokenizer's BOS, unless it is already among the first three tokens, as after whitespace."""
        return ids if not self._bos or self._bos[0] in ids[:3] else self._bos + ids


def eos_ids(*configs: Any) -> set[int]:
    found = (getattr(config, "eos_token_id", None) for config in configs)
    return {token for eos in found for token in (eos if isinstance(eos, list | tuple) else [eos]) if token is not None}


def _leading_tokens(tokenizer: Any) -> list[int]:
    """Returns the special tokens that the tokenizer prepends. Appended ones, like EOS, do not belong in a prompt."""
    plain = tokenizer.encode("a", add_special_tokens=False)
    framed = tokenizer.encode("a")
    return list(framed[: framed.index(plain[0])])
