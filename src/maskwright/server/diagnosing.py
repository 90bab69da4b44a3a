"""`/v1/diagnose`: reads a request body for the doctor, and runs the doctor on this server."""

import asyncio
import threading
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import replace

from maskwright.doctor import CannotDiagnose, Case, Diagnosis
from maskwright.doctor.examination import examine
from maskwright.doctor.local import LocalServer
from maskwright.runtime import GuidedOptions
from maskwright.server.errors import ApiError
from maskwright.server.executors import run_in
from maskwright.server.handler import GenerationHandler
from maskwright.server.protocols.body import Body
from maskwright.server.protocols.chat.body import ChatBody
from maskwright.server.protocols.completions.body import CompletionBody
from maskwright.server.reading import read_json, validate
from maskwright.server.transport import JsonResponse

_SEQS_PER_ROUND = 32
"""Queue room that a diagnosis needs to start: about ten experiments, with three samples each."""


def read_case(raw: bytes | str, defaults: GuidedOptions, is_foreign: bool = False) -> Case:
    """A chat or completions body. One that `is_foreign` is for another server, which may know other fields."""
    data = read_json(raw)
    if (data.get("messages") is None) == (data.get("prompt") is None):
        raise ApiError("the request needs either messages or prompt, as a chat or completions body has", "messages")
    kind: type[Body] = ChatBody if data.get("prompt") is None else CompletionBody
    known = {name: value for name, value in data.items() if name in kind.model_fields or not is_foreign}
    if is_foreign and known.get("max_tokens") == -1:  # llama.cpp's and Ollama's word for no limit
        del known["max_tokens"]
    param, tasks = validate(known, kind).tasks(defaults)
    if len(tasks) != 1:
        raise ApiError("the doctor takes one prompt at a time", "prompt")
    sampling = {**tasks[0].sampling, "n": 1}
    if is_foreign and known.get("max_tokens") is None and known.get("max_completion_tokens") is None:
        sampling.pop("max_tokens", None)  # our default need not be that server's
    return Case(data, replace(tasks[0], sampling=sampling), param)


class DiagnoseHandler:
    """Diagnoses requests on this server's runtime, one at a time, on a thread of its own.

    A request chooses neither the server nor the reference, so it cannot make this one fetch or read anything.
    """

    def __init__(self, handler: GenerationHandler) -> None:
        self._handler = handler
        self._runtime = handler.runtime
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="maskwright-doctor")

    async def answer(self, raw: bytes) -> JsonResponse:
        """If it is cancelled, the examination ends after its present round."""
        case, executor = await run_in(self._handler.executors.of(raw), self._read, raw)
        await run_in(executor, self._runtime.prepare, case.task)  # a bad request need not wait for its turn
        self._runtime.limiter.check_queue(_SEQS_PER_ROUND)  # and a full server need not load the reference
        gone = threading.Event()
        try:
            diagnosis = await asyncio.wrap_future(self._thread.submit(self._diagnose, case, gone))
        finally:
            gone.set()
        return JsonResponse(diagnosis.to_dict())

    def _read(self, raw: bytes) -> tuple[Case, Executor | None]:
        case = read_case(raw, self._handler.defaults)
        self._handler.check_model(case.body.get("model"))
        return case.among(self._handler.adapters), self._handler.executors.of_tasks(raw, [case.task])

    def _diagnose(self, case: Case, gone: threading.Event) -> Diagnosis:
        from maskwright.doctor.reference import Reference

        def go_on(_: str) -> None:
            if gone.is_set():
                raise CancelledError

        # The reference is loaded for each diagnosis, so that a server holds its weights only once in between.
        config = self._runtime.info.config
        reference, notes = None, [note] if (note := case.beyond_reference) else []
        try:
            reference = Reference.load(config) if config.model and not notes else None
        except CannotDiagnose as error:
            notes.append(f"The engine and the template were not checked: {error}")
        return examine(case, LocalServer(self._runtime), reference, go_on, notes)
