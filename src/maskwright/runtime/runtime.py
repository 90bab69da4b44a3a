"""A loaded model with all that serves it: its templates, the guide backends and their cache, and an engine."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from maskwright.engine import EngineConfig, EngineStopped, InvalidParameter, ReplyWarning, Request
from maskwright.engine.client import EngineClient
from maskwright.fsm_cache import DiskCache
from maskwright.guided import Choice, JsonSchema, backend_name
from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.compiler.schema.lint import MAX_MISTAKES, find_mistakes
from maskwright.guided.composites import Calls, ToolError
from maskwright.images.settings import ImageSettings
from maskwright.metrics import Metrics
from maskwright.runtime.calling import InvalidTool, call_syntax, leave_frame_to_guide, target_of, without_faulty_tools
from maskwright.runtime.choice_scorer import ChoiceScorer
from maskwright.runtime.delta import Delta
from maskwright.runtime.engine_process.loading import load_apart
from maskwright.runtime.generation import Generation
from maskwright.runtime.guides import GUIDE_CACHE_BYTES, Guides, GuideSource
from maskwright.runtime.input_processor import InputProcessor
from maskwright.runtime.json_reply import json_reply, schemas_in
from maskwright.runtime.limiter import Limiter
from maskwright.runtime.output_parser import OutputParser
from maskwright.runtime.prepared import PreparedTask
from maskwright.runtime.task import Task

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from maskwright.pooling.worker import PoolingWorker

_JSON_NOT_REQUESTED = ReplyWarning(
    "json_not_requested",
    "the reply must be a JSON object, but the prompt never mentions JSON: say which keys you want, or send a schema",
)


def _left_out(task: Task) -> Iterator[ReplyWarning]:
    for name, reason in task.left_out.items():
        yield ReplyWarning("tool_left_out", f"the model was not offered {name[:256]!r}: {reason[:500]}")


class Runtime:
    """Every method may be called from any thread. `backend` is the guide backend of tasks that name none."""

    def __init__(
        self,
        inputs: InputProcessor,
        guides: GuideSource,
        engine: EngineClient,
        metrics: Metrics,
        backend: str = "native",
    ) -> None:
        self.inputs, self.guides, self.metrics, self.backend = inputs, guides, metrics, backend
        self.vocabulary = inputs.vocabulary
        self.info = engine.info
        self.engine_lost: Future[str] = engine.lost
        self.limiter = Limiter()
        self.pooling: PoolingWorker | None = None
        """A server's embedding and reranker models."""
        self._engine = engine

    @classmethod
    def load(
        cls, config: EngineConfig, images: ImageSettings | None = None, is_apart: bool = False, **settings: Any
    ) -> "Runtime":
        """Loads the checkpoint that `config` names. `settings` are the keywords of `from_model`.

        With `is_apart`, the engine gets a process of its own. Constraints must then be picklable.
        """
        if is_apart:
            return cls(*load_apart(config, images or ImageSettings(), **settings))
        from maskwright.engine.loader import load_model, load_tokenizer
        from maskwright.images.loader import load_image_processor

        model, tokenizer = load_model(config), load_tokenizer(config)
        processor = load_image_processor(config, model.config, tokenizer, images or ImageSettings())
        return cls.from_model(model, tokenizer, config, image_processor=processor, **settings)

    @classmethod
    def from_model(
        cls,
        model: "PreTrainedModel",
        tokenizer: Any,
        config: EngineConfig | None = None,
        *,
        backend: str = "native",
        guide_cache_bytes: int = GUIDE_CACHE_BYTES,
        cache_dir: str | os.PathLike[str] | None = None,
        compile_timeout: float = CompileSettings.timeout_s,
        **template_settings: Any,
    ) -> "Runtime":
        """Starts an engine in this process, which takes `model` over. `template_settings` go to `InputProcessor`."""
        from maskwright.engine.engine import Engine
        from maskwright.engine.in_process import InProcessClient
        from maskwright.engine.loader import logits_width

        compiling = CompileSettings(compile_timeout, disk=None if cache_dir is None else DiskCache(cache_dir))
        backend, metrics = backend_name(backend), Metrics()
        configs, generation = (model.config, model.config.get_text_config()), getattr(model, "generation_config", None)
        inputs = InputProcessor(tokenizer, logits_width(model), configs, generation, **template_settings)
        guides = Guides(inputs.vocabulary, guide_cache_bytes, compiling, metrics)
        guides.backend(backend)  # one that cannot load should fail the start, not the first request
        engine = InProcessClient(Engine(model, inputs.vocabulary, tokenizer, config, metrics))
        return cls(inputs, guides, engine, metrics, backend)

    @property
    def healthy(self) -> bool:
        try:
            self._engine.check_health()
        except EngineStopped:
            return False
        return True

    def start(
        self,
        tasks: Sequence[Task | PreparedTask],
        *,
        stream: bool = True,
        executor: Executor | None = None,
        record_stats: bool = True,
        skip_refused: bool = False,
    ) -> Generation:
        """Never blocks: the tasks run once the `Generation` is entered. The scheduler treats them as one request.

        Without `stream`, each choice comes as one delta. Under `async with`, the prompts are rendered on `executor`.
        Without `record_stats`, they do not count in the metrics of requests.
        """
        metrics = self.metrics if record_stats else None
        return Generation(tasks, self.prepare, self._engine, self.limiter, metrics, stream, executor, skip_refused)

    def run(self, tasks: Sequence[Task]) -> list[Delta]:
        """Runs `tasks` as one batch and waits. Returns each whole choice, in order."""
        with self.start(tasks, stream=False) as generation:
            return sorted(generation, key=lambda choice: choice.index)

    def prepare(self, task: Task) -> PreparedTask:
        """Renders and checks `task`, and starts its compile without waiting for it.

        Raises `PromptError`, `InvalidParameter` or `ConstraintError` for what the caller must change.
        """
        try:
            backend = self.backend if task.backend is None else backend_name(task.backend)
        except ValueError as error:
            raise InvalidParameter("guided_decoding_backend", str(error)) from None
        task = self.inputs.read_images(task, self.info)
        request, shows_fields = self.inputs.request(task, self.info), bool(task.options.fields)
        try:
            constraint, tool = target = target_of(task, call_syntax(self.inputs.renderer.turn, request), backend)
            request = leave_frame_to_guide(request) if isinstance(constraint, Calls) else request
            echo = self.inputs.prompt_text(task) if task.echo else None
            new_parser = partial(OutputParser, target, request.thinking, self.vocabulary, task.reasoning.include, echo)
            scorer = self._scorer(task, request)
            if constraint is None:
                return PreparedTask(request, new_parser, warnings=tuple(_left_out(task)), shows_fields=shows_fields)
            guide = self.guides.get(backend, constraint, task.options, tool)
        except ToolError as error:
            raise InvalidTool(error) from None
        release = partial(self.guides.touch, backend, constraint.key)
        request = replace(request, json=json_reply(task, constraint, request.prompt, self.vocabulary))
        warnings = (*_left_out(task), *self._warnings(task, request))
        again = partial(self._prepare_again, task)
        return PreparedTask(
            request, new_parser, constraint, backend, guide, warnings, scorer, release, shows_fields, again
        )

    def close(self) -> None:
        """Ends open requests with an error, and stops the threads."""
        self._engine.close()
        self.guides.close()

    def _prepare_again(self, task: Task, error: InvalidTool) -> PreparedTask:
        return self.prepare(without_faulty_tools(task, error))

    def _warnings(self, task: Task, request: Request) -> Iterator[ReplyWarning]:
        if task.tools and (fault := self.inputs.renderer.turn.fault):
            message = f"calls are in the Hermes format, which the model may not know, and not the template's: {fault}"
            yield ReplyWarning("foreign_tool_format", message)
        is_any_object = isinstance(task.constraint, JsonSchema) and task.constraint.schema == {"type": "object"}
        if is_any_object and b"json" not in self.vocabulary.decode(request.prompt).lower():
            yield _JSON_NOT_REQUESTED
        schemas = [("", each.schema) for _, each in schemas_in(task.constraint)]
        schemas += (
            [(f"the parameters of {tool.name!r}: ", tool.schema) for tool in task.tools.callable] if task.tools else []
        )
        mistakes = (owner + mistake for owner, schema in schemas for mistake in find_mistakes(schema))
        yield from (ReplyWarning("unknown_keyword", mistake) for mistake in islice(mistakes, MAX_MISTAKES))

    def _scorer(self, task: Task, request: Request) -> ChoiceScorer | None:
        choice = task.constraint if task.tools is None else None
        # As a server's default, the option is only for those requests that have a `Choice`.
        applies = isinstance(choice, Choice) or "probabilities" in task.options.asked()
        if not (task.options.probabilities and applies):
            return None
        return ChoiceScorer.of(choice, request, self.vocabulary, self.inputs.eos_token(task), self.info.max_model_len)
