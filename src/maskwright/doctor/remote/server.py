"""A server at a URL, as the subject of experiments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from typing import Any

from maskwright.doctor.experiments import (
    MEASUREMENTS,
    MOST_TOKENS,
    RAW,
    CannotDiagnose,
    Case,
    Experiment,
    Kind,
    Observation,
)
from maskwright.doctor.remote.connection import TIMEOUT_S, Answer, Connection
from maskwright.doctor.remote.discovery import Offers
from maskwright.doctor.remote.ollama import GENERATE, generate_body
from maskwright.doctor.remote.requests import Call, call_for
from maskwright.runtime import Chat, Task

_AT_ONCE = 4
_UNWATCHED_TOKENS = 256
"""Requests with a larger `max_tokens` are streamed, so that the doctor can abort a runaway by disconnecting."""
_WRONG_DOOR = (401, 403, 404, 405)
_OPTIONAL_GROUPS = (
    {"repetition_penalty"},
    {"json_schema"},
    {"stop_token_ids"},
    {"seed"},
    {"stream_options"},
    {"logprobs", "top_logprobs"},
    {"stream", "stream_options"},
)


class RemoteServer:
    is_remote = True
    default_backend: str | None = None
    stop_ids: frozenset[int] | None = None

    def __init__(self, url: str, case: Case, api_key: str | None = None, timeout_s: float = TIMEOUT_S) -> None:
        self.tolerance: float | None = None
        self.spell: Callable[[Sequence[int]], str] | None = None
        """Detokenizes a prompt, since few servers take token ids."""
        self._reports_length = False
        self._connection = Connection(url, api_key, timeout_s)
        try:
            self._connection.check()
            self._offers = offers = Offers(self._connection, case.body.get("model"))
            self.advice, self.context = offers.advice, offers.context()
            self.backends: Sequence[str] = offers.backends
        except BaseException:
            self.close()
            raise
        self._case = replace(case, body={**case.body, "model": offers.model}) if offers.model else case

    def close(self) -> None:
        self._connection.close()

    def sampling(self, task: Task) -> Mapping[str, Any]:
        return task.sampling

    def guide(self, task: Task) -> None:
        return None

    def render(self, experiment: Experiment) -> str | list[int] | None:
        if not isinstance(experiment.task.prompt, Chat):
            return None
        body = call_for(self._case, experiment, room=1).body
        return self._offers.render({name: value for name, value in body.items() if name != "cache_salt"})

    def run(self, experiments: Sequence[Experiment]) -> list[Observation]:
        with ThreadPool(_AT_ONCE) as pool:  # its threads are daemons, so Ctrl-C does not wait for a server that hangs
            replies = pool.map(self._run, experiments, chunksize=1)
        self.context = self.context or self._offers.context()
        self._reports_length |= any(reply.ending == "length" for reply in replies)
        return replies if self._reports_length else list(map(_with_true_ending, experiments, replies))

    def _run(self, experiment: Experiment) -> Observation:
        call = call_for(self._case, experiment, room=min(MOST_TOKENS, (self.context or 1024) // 2))
        budget = experiment.task.sampling.get("max_tokens")
        if not call.body.get("stream") and (budget is None or budget > _UNWATCHED_TOKENS):
            call.body.pop("stream", None)
            call.optional["stream"] = True
        if (call.body | call.optional).get("stream"):
            call.optional["stream_options"] = {"include_usage": True}
        if experiment.kind in RAW:
            return self._run_raw(call, experiment)
        status, reply = self._insist(call, experiment)
        if experiment.kind == Kind.REPLAY and status and (status in _WRONG_DOOR or 300 <= status < 400):
            advice = "give its key with --api-key" if status in (401, 403) else "check the URL and the model's name"
            raise CannotDiagnose(f"{self._connection.name}{call.route} answers {reply.error}; {advice}")
        return reply

    def _run_raw(self, call: Call, experiment: Experiment) -> Observation:
        """Sends token ids only if their text counts otherwise: few servers take them, and FastChat misreads them."""
        if (route := self._offers.raw_route) is None:
            return Observation("refused", error="the server has no completions route that takes a prompt as it is")
        call, prompt = call._replace(route=route), call.body["prompt"]
        if isinstance(prompt, str) or self.spell is None:
            return self._insist(call, experiment).reply
        reply = self._insist(call._replace(body=call.body | {"prompt": self.spell(prompt)}), experiment).reply
        is_unproven = reply.prompt_tokens is not None or experiment.kind in MEASUREMENTS  # a stream may not count
        if route == GENERATE or reply.failed or reply.prompt_tokens == len(prompt) or not is_unproven:
            return reply
        exact = self._insist(call, experiment).reply
        is_read = not exact.failed and exact.prompt_tokens in (None, len(prompt))
        return replace(exact, prompt_ids=tuple(prompt)) if is_read else reply

    def _insist(self, call: Call, experiment: Experiment) -> Answer:
        """Posts `call`, dropping optional fields on each failure: first those it names, then the least useful."""
        optional = call.optional
        while True:
            body = call.body | optional
            if call.route == GENERATE:
                body = generate_body(body, experiment.task.constraint)
            answer = self._connection.generate(call.route, body, experiment.patience)
            status, reply = answer
            if reply.has_reasoning and experiment.kind in MEASUREMENTS and not reply.failed:
                error = "the server takes the reply's reasoning apart, so it cannot be scored"
                return Answer(status, replace(reply, ending="refused", error=error, text="", tokens=()))
            if not reply.failed or status is None or status in _WRONG_DOOR or not optional:
                return answer
            present = [group for group in _OPTIONAL_GROUPS if group & optional.keys()]
            named = [group for group in present if any(name in reply.error for name in group)]
            dropped = (named or present or [set(optional)])[0]
            optional = {name: value for name, value in optional.items() if name not in dropped}


def _with_true_ending(experiment: Experiment, reply: Observation) -> Observation:
    """For a server that says `stop` at the token limit too."""
    budget = experiment.task.sampling.get("max_tokens")
    is_cut = reply.ending == "stop" and budget is not None and (reply.completion_tokens or 0) >= budget
    return replace(reply, ending="length") if is_cut else reply
