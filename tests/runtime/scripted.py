"""A runtime on an engine client that runs no model: the test sends the outputs."""

from concurrent.futures import Future

from maskwright.engine import EngineConfig, EngineStopped, Output
from maskwright.engine.client import EngineInfo
from maskwright.guided.backends.settings import CompileSettings
from maskwright.metrics import Metrics
from maskwright.runtime import Runtime
from maskwright.runtime.guides import Guides
from maskwright.runtime.input_processor import InputProcessor


class ScriptedEngine:
    def __init__(self, vocabulary):
        self.info = EngineInfo(EngineConfig(), "float32", 2048, vocabulary.size, "scripted")
        self.lost = Future()
        self.requests = []
        """All that were ever submitted. Methods name a request by its place in this list."""
        self.open = set()
        """The ids that have not been aborted."""
        self.on_submit = lambda place: None
        self._vocabulary = vocabulary
        self._sinks = []
        self._is_closed = False

    def submit(self, requests, on_output):
        self.check_health()
        self.open |= requests.keys()
        places = range(len(self.requests), len(self.requests) + len(requests))
        self.requests += requests.values()
        self._sinks += ((request_id, on_output) for request_id in requests)
        for place in places:
            self.on_submit(place)

    def abort(self, ids):
        self.open -= set(ids)

    def check_health(self):
        if self._is_closed:
            raise EngineStopped("it was closed")

    def close(self):
        self._is_closed = True

    def send(self, place, text="", index=0, **fields):
        """One output, which has the tokens of `text` unless `fields` give others."""
        tokens = fields.pop("token_ids", None) or tuple(self._vocabulary.encode(text))
        request_id, on_output = self._sinks[place]
        on_output(request_id, Output(index, text, tokens, (False,) * len(tokens), **fields))

    def finish(self, place, text="", index=0, **fields):
        self.send(place, text, index, **{"finish_reason": "stop", **fields})


def scripted_runtime(tokenizer):
    inputs, metrics = InputProcessor(tokenizer, len(tokenizer)), Metrics()
    engine = ScriptedEngine(inputs.vocabulary)
    return Runtime(inputs, Guides(inputs.vocabulary, 1 << 20, CompileSettings(), metrics), engine, metrics), engine
