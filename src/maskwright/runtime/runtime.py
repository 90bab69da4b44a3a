"""A loaded model with all that serves it: templates, guide backends, the guide cache and the engine."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from transformers import AutoTokenizer, PreTrainedModel

from maskwright.engine import EngineConfig, InvalidParameter, Output, ReplyWarning, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.loader import load_model, logits_width
from maskwright.engine.request import GENERATION_DEFAULTS
from maskwright.fsm_cache import DiskCache
from maskwright.guided import Choice, JsonSchema, Vocabulary, backend_name
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.composites import ToolError
from maskwright.metrics import Metrics
from maskwright.runtime.calling import InvalidTool, target_of
from maskwright.runtime.choice_scorer import ChoiceScorer
from maskwright.runtime.guides import Guides
from maskwright.runtime.output_parser import OutputParser
from maskwright.runtime.prepared import PreparedTask
from maskwright.runtime.prompts import prompt_ids, template_variables
from maskwright.runtime.reasoning import thinking_for
from maskwright.runtime.task import Chat, Task
from maskwright.templates import PromptRenderer, find_stop_ids
from maskwright.templates.think_tags import find_think_tags

logger = logging.getLogger(__name__)

_JSON_NOT_REQUESTED = ReplyWarning(
    "json_not_requested",
    "the reply must be a JSON object, but the prompt never mentions JSON: say which keys you want, or send a schema",
)


class Runtime:
    """Every method may be called from any thread. It takes `model` over, as the engine does.

    A reasoning model is known by its tokenizer, so the only `reasoning_parser` that changes anything is `"none"`.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: Any,
        config: EngineConfig | None = None,
        *,
        chat_template: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        reasoning_parser: str | None = None,
        backend: str = "native",
        guide_cache_bytes: int = 256 << 20,
        cache_dir: str | os.PathLike[str] | None = None,
        compile_timeout: float = CompileSettings.timeout_s,
    ) -> None:
        compiling = CompileSettings(compile_timeout, disk=None if cache_dir is None else DiskCache(cache_dir))
        self.backend = backend_name(backend)
        self.tokenizer = tokenizer
        self.renderer = PromptRenderer(tokenizer, chat_template)
        generation = getattr(model, "generation_config", None)
        self.sampling_defaults = {
            name: value for name in GENERATION_DEFAULTS if (value := getattr(generation, name, None)) is not None
        }
        size = logits_width(model)
        stops = find_stop_ids(self.renderer, model.config, model.config.get_text_config(), generation, tokenizer)
        # A config may keep a default id that its own vocabulary does not reach.
        stops = [token for token in stops if 0 <= token < size]
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer, size, stops, self.renderer.call_markers())
        self._variables = chat_template_kwargs or {}
        self._end_of_text = tokenizer.eos_token_id if tokenizer.eos_token_id in stops else stops[0]
        self._end_of_turn = turn if (turn := self.renderer.end_of_turn()) in stops else self._end_of_text
        self._think_tags = None if reasoning_parser == "none" else find_think_tags(tokenizer, size)
        if self._think_tags is None and reasoning_parser not in (None, "", "auto", "none"):
            logger.warning("the reasoning parser %s has no effect: the tokenizer has no think tags", reasoning_parser)
        self.metrics = Metrics()
        self.guides = Guides(self.vocabulary, guide_cache_bytes, compiling, self.metrics)
        self.guides.backend(self.backend)  # one that cannot load should fail the start, not the first request
        self.engine = Engine(model, self.vocabulary, tokenizer, config, self.metrics)

    @classmethod
    def load(cls, config: EngineConfig, **settings: Any) -> "Runtime":
        """Loads the checkpoint that `config` names. `settings` are the constructor's keywords."""
        model = load_model(config)
        tokenizer = AutoTokenizer.from_pretrained(
            config.model, revision=config.revision, trust_remote_code=config.trust_remote_code
        )
        return cls(model, tokenizer, config, **settings)

    def prepare(self, task: Task) -> PreparedTask:
        """Renders and checks `task`, and starts its compile without waiting for it.

        Raises `PromptError`, `InvalidParameter` or `ConstraintError` for what the caller must change.
        """
        try:
            backend = self.backend if task.backend is None else backend_name(task.backend)
        except ValueError as error:
            raise InvalidParameter("guided_decoding_backend", str(error)) from None
        request = self._request(task)
        try:
            constraint, tool = target = target_of(task, self.renderer.call_syntax, backend)
            splitter = partial(OutputParser, target, request.thinking, self.vocabulary, task.reasoning.include)
            ballot = self._ballot(task, request)
            if constraint is None:
                return PreparedTask(request, splitter)
            guide = self.guides.get(backend, constraint, task.options, tool)
        except ToolError as error:
            raise InvalidTool(error) from None
        job = PreparedTask(request, splitter, constraint, backend, guide, ballot=ballot)
        is_any_object = isinstance(task.constraint, JsonSchema) and task.constraint.schema == {"type": "object"}
        if is_any_object and b"json" not in self.vocabulary.decode(request.prompt).lower():
            return replace(job, warnings=(_JSON_NOT_REQUESTED,))
        return job

    def release(self, job: PreparedTask) -> None:
        """Call it when `job` has ended, however it did: its guide has grown, and the cache must count that."""
        if job.backend is not None and job.constraint is not None:
            self.guides.touch(job.backend, job.constraint)

    def run(self, tasks: Iterable[Task]) -> list[list[Output]]:
        """Runs `tasks` as one batch and waits. Returns each one's reviewed choices; a failed one has `error` set."""
        return self.run_jobs([self.prepare(task) for task in tasks])

    def run_jobs(self, jobs: list[PreparedTask]) -> list[list[Output]]:
        """As `run`, for tasks that are prepared."""
        replies = self.engine.generate([job.request() for job in jobs])
        for job in jobs:
            self.release(job)
        reviewed = [(job, job.review(choice)) for job, choices in zip(jobs, replies, strict=True) for choice in choices]
        scoring = [job.scoring(choice) for job, choice in reviewed]
        scored = (output for [output] in self.engine.generate(request for each in scoring for request in each))
        outputs = (
            job.ballot.count(choice, list(islice(scored, len(requests)))) if job.ballot and requests else choice
            for (job, choice), requests in zip(reviewed, scoring, strict=True)
        )
        return [list(islice(outputs, len(choices))) for choices in replies]

    def close(self) -> None:
        """Ends open requests with an error, and stops the threads."""
        self.engine.shutdown()
        self.guides.close()

    def prompt_ids(self, task: Task) -> list[int]:
        """The tokens that the model would be shown, however many."""
        return prompt_ids(task, self.renderer, self._variables, None)

    def _request(self, task: Task) -> Request:
        request = Request(
            prompt_ids(task, self.renderer, self._variables, self.engine.max_model_len),
            SamplingParams(**{**self.sampling_defaults, **task.sampling}),
            continues_prompt=task.continues_prompt,
            cache_salt=task.cache_salt,
            **task.options.given("on_length", "force_tokens"),
        )
        self.engine.check(request)
        variables = template_variables(task, self._variables)
        thinking = thinking_for(task, request.prompt, variables, self._think_tags, self.vocabulary)
        return replace(request, thinking=thinking)

    def _ballot(self, task: Task, request: Request) -> ChoiceScorer | None:
        choice = task.constraint if task.tools is None else None
        # As a server's default, the option is for those requests that have a choice.
        applies = isinstance(choice, Choice) or "probabilities" in task.options.asked()
        if not (task.options.probabilities and applies):
            return None
        end = self._end_of_turn if isinstance(task.prompt, Chat) else self._end_of_text
        return ChoiceScorer.of(choice, request, self.vocabulary, end, self.engine.max_model_len)
