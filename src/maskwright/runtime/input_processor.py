"""From a `Task` to the engine's `Request`, less its guide: the chat template, tokenization and sampling defaults."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from maskwright.engine import Request, SamplingParams
from maskwright.engine.client import EngineInfo
from maskwright.engine.request import GENERATION_DEFAULTS
from maskwright.guided import Vocabulary
from maskwright.images.placeholders import locate
from maskwright.runtime.prompts import prompt_ids, template_variables
from maskwright.runtime.reasoning import ThinkingFormat
from maskwright.runtime.task import Chat, Task, Text
from maskwright.templates import PromptError, PromptRenderer, find_stop_ids
from maskwright.templates.image_parts import take_images
from maskwright.templates.renderer import eos_ids

if TYPE_CHECKING:
    from maskwright.images.processor import ImageProcessor

logger = logging.getLogger(__name__)


class InputProcessor:
    """All that the runtime needs of a model but its weights. `vocab_size` is the width of its logits.

    `model_configs` and `generation_config` are searched for EOS tokens. A reasoning model is known by its
    template, so the only `reasoning_parser` that changes anything is `"none"`. A string for `image_processor`
    says why there is none.
    """

    def __init__(
        self,
        tokenizer: Any,
        vocab_size: int,
        model_configs: Sequence[Any] = (),
        generation_config: Any = None,
        *,
        chat_template: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        reasoning_parser: str | None = None,
        image_processor: "ImageProcessor | str" = "it was loaded without its processor",
    ) -> None:
        self._image_processor = image_processor
        self.tokenizer = tokenizer
        self.renderer = PromptRenderer(tokenizer, chat_template, eos_ids(*model_configs, generation_config))
        self.sampling_defaults = {
            name: value for name in GENERATION_DEFAULTS if (value := getattr(generation_config, name, None)) is not None
        }
        stops = find_stop_ids(self.renderer, *model_configs, generation_config, tokenizer)
        # A config may keep a default id that its own vocabulary does not reach.
        stops = [token for token in stops if 0 <= token < vocab_size]
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer, vocab_size, stops, self.renderer.call_markers())
        self._template_defaults = chat_template_kwargs or {}
        self._end_of_text = tokenizer.eos_token_id if tokenizer.eos_token_id in stops else stops[0]
        turn = self.renderer.turn
        self._end_of_turn = turn.end if turn.end is not None and turn.end < vocab_size else self._end_of_text
        self._thinking = ThinkingFormat(turn, tokenizer, self.vocabulary, is_enabled=reasoning_parser != "none")
        if not self._thinking.can_think and reasoning_parser not in (None, "", "auto", "none"):
            logger.warning("the reasoning parser %s has no effect: the model has no think tags", reasoning_parser)
        if turn.fault:
            logger.warning("tool calls will be in the Hermes format, not the chat template's: %s", turn.fault)

    def read_images(self, task: Task, engine: EngineInfo) -> Task:
        """Decodes and processes the images in a chat's messages. Raises `PromptError`."""
        if not isinstance(task.prompt, Chat):
            return task
        messages, parts = take_images(task.prompt.messages)
        if not parts:
            return task
        processor, place = engine.image_refusal or self._image_processor, parts[0].place
        if isinstance(processor, str):
            raise PromptError(f"{place} is an image, but this model takes none: {processor}", place)
        return replace(task, prompt=replace(task.prompt, messages=messages, images=processor.process(parts)))

    def request(self, task: Task, engine: EngineInfo) -> Request:
        """Takes the result of `read_images`. Raises `PromptError` or `InvalidParameter` if `engine` cannot run it."""
        request = Request(
            self.prompt_ids(task, engine.max_model_len),
            SamplingParams(**self.sampling(task)),
            continues_prompt=task.continues_prompt,
            cache_salt=task.cache_salt,
            adapter=task.adapter,
            prompt_logprobs=task.echo and task.sampling.get("logprobs") is not None,
            end_of_turn=self._end_of_turn
            if isinstance(task.prompt, Chat) and self.renderer.turn.calls.footer
            else None,
            **task.options.given("on_length", "force_tokens"),
        )
        engine.check(request)
        variables = template_variables(task, self._template_defaults)
        thinking = self._thinking.for_task(task, request.prompt, variables)
        images = task.prompt.images if isinstance(task.prompt, Chat) else ()
        try:
            return replace(request, thinking=thinking, images=locate(request.prompt, images) if images else ())
        except ValueError as error:
            raise PromptError(str(error), "messages") from None

    def prompt_ids(self, task: Task, max_model_len: int | None = None, may_overflow: bool = False) -> list[int]:
        return prompt_ids(task, self.renderer, self._template_defaults, max_model_len, may_overflow)

    def prompt_text(self, task: Task) -> str:
        """A raw prompt as it was sent, or as its token ids decode."""
        assert isinstance(task.prompt, Text)
        content = task.prompt.content
        return content if isinstance(content, str) else self.decode(content)

    def decode(self, tokens: Sequence[int]) -> str:
        """Their text, special tokens included."""
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def sampling(self, task: Task) -> dict[str, Any]:
        return {**self.sampling_defaults, **task.sampling}

    def eos_token(self, task: Task) -> int:
        """The token with which the model would end its reply to `task`."""
        return self._end_of_turn if isinstance(task.prompt, Chat) else self._end_of_text
