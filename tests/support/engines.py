"""Engines over a mock model, and guides that misbehave or lack abilities."""

from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from maskwright.engine import EngineConfig, Output, Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.engine.models.persistent_batch import PersistentBatch
from maskwright.engine.scheduling.batch import Chunk
from maskwright.guided import Constraint, Vocabulary, load_backend
from maskwright.guided.protocol import Guide
from support.models import MockModel, Script, prefers, says

_REQUEST_FIELDS = ("on_length", "force_tokens", "continues_prompt")


class MockEngine(Engine):
    """An engine whose `model` is scripted. Its requests are greedy and short unless they say otherwise."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary | None = None, **config: Any) -> None:
        self.vocabulary = vocabulary or Vocabulary.from_tokenizer(tokenizer)
        self.model = MockModel(self.vocabulary.size)
        super().__init__(self.model, self.vocabulary, tokenizer, EngineConfig(**config))
        self.model.passes = 0

    def token(self, text: str) -> int:
        return self.vocabulary.tokens.index(text.encode())

    def follow(self, script: Script) -> None:
        self.model.script, self.model.passes = script, 0

    def prefer(self, *favourites: str | int) -> None:
        self.follow(prefers(self.vocabulary, *favourites))

    def say(self, text: str) -> None:
        self.follow(says(self.vocabulary, text))

    def compile(self, constraint: Constraint) -> Guide:
        return load_backend("native", self.vocabulary).compile(constraint)

    def request(self, constraint: Constraint | Guide | None = None, prompt: Any = (1,), **options: Any) -> Request:
        guide = self.compile(constraint) if isinstance(constraint, Constraint) else constraint
        fields = {name: options.pop(name) for name in _REQUEST_FIELDS if name in options}
        return Request(prompt, SamplingParams(**{"temperature": 0, "max_tokens": 64, **options}), guide, **fields)

    def ask(self, constraint: Constraint | Guide | None = None, **options: Any) -> Output:
        return self.generate([self.request(constraint, **options)])[0][0]

    def stream(self, constraint: Constraint | Guide | None = None, **options: Any) -> list[Output]:
        queue: SimpleQueue[Output] = SimpleQueue()
        self.submit(self.request(constraint, **options), queue.put)
        outputs = [queue.get(timeout=60)]
        while not outputs[-1].finished:
            outputs.append(queue.get(timeout=60))
        return outputs


def measure(engine: Engine, name: str) -> float:
    """The value of one of vLLM's counters."""
    return engine.metrics._registry.get_sample_value(f"vllm:{name}_total")


def layout_of(chunks, page_size, is_recurrent=False):
    batch = PersistentBatch(page_size, is_recurrent)
    return batch.apply(batch.update_for(chunks))


def watch_passes(engine: Engine) -> list[list[Chunk]]:
    """A list that gets the chunks of each pass from now on."""
    runner, passes = engine._core.runner, []
    forward = runner.forward
    runner.forward = lambda chunks: passes.append(chunks) or forward(chunks)
    return passes


class BareGuide:
    """`guide` with only what the protocol requires, and the methods `keeps`. `spoil` may change each mask, or raise."""

    def __init__(self, guide: Guide, spoil: Callable[[Any], Any] = lambda mask: mask, keeps=()) -> None:
        self._guide = guide
        self._spoil = spoil
        self._keeps = keeps

    def matcher(self) -> "_BareMatcher":
        return _BareMatcher(self._guide.matcher(), self._spoil, self._keeps)


class _BareMatcher:
    def __init__(self, matcher: Any, spoil: Callable[[Any], Any], keeps) -> None:
        vars(self).update({name: getattr(matcher, name) for name in keeps})
        self.advance = matcher.advance
        self.mask = lambda: spoil(matcher.mask())
        self._matcher = matcher

    @property
    def is_complete(self) -> bool:
        return self._matcher.is_complete


def engine_of(runtime):
    """The engine behind a runtime's client."""
    return runtime._engine._engine
