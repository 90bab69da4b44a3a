"""`mw.diagnose`: sets up the server under test and the reference model, and runs the doctor."""

import json
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

from maskwright.doctor import CannotDiagnose, Case, Diagnosis
from maskwright.doctor.examination import Progress, examine
from maskwright.doctor.experiments import Subject
from maskwright.doctor.local import LocalServer
from maskwright.doctor.remote import TIMEOUT_S, RemoteServer
from maskwright.doctor.second_run import compared, read_first_run
from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.guided import ConstraintError
from maskwright.guided.errors import CompilerUnavailable
from maskwright.runtime import GuidedOptions, Runtime
from maskwright.server.diagnosing import read_case
from maskwright.server.errors import ApiError
from maskwright.templates import PromptError


def diagnose(
    request: Mapping[str, Any],
    model: str | os.PathLike[str] | None = None,
    *,
    url: str | None = None,
    api_key: str | None = None,
    timeout: float = TIMEOUT_S,
    tolerance: float | None = None,
    compare: Diagnosis | Mapping[str, Any] | None = None,
    progress: Progress = lambda message: None,
    chat_template: str | None = None,
    guided_decoding_backend: str = "native",
    **settings: Any,
) -> Diagnosis:
    """Names the cause of a bad reply to `request`, a chat or completions body.

    It runs on `model`; or on the server at `url`; or, given both, on that server with `model` as the reference.
    `timeout` is the seconds that the server may stay silent, and `tolerance` the KL from the reference that it
    may show. `compare` is an earlier diagnosis of the same request, from before a restart. The rest is as for `LLM`.
    Raises `ValueError` if the request cannot be put to the server.
    """
    if not isinstance(request, Mapping):
        raise TypeError(f"request is a chat or completions body as a dict, not {type(request).__name__}")
    case = open_case(json.dumps(dict(request)), GuidedOptions(), url)
    config = None if model is None else EngineConfig(model=os.fspath(model), **settings)
    load = partial(Runtime.load, chat_template=chat_template, backend=guided_decoding_backend)
    return diagnose_case(case, config, load, url, api_key, timeout, tolerance, progress, compare)


def open_case(text: str, defaults: GuidedOptions, url: str | None) -> Case:
    try:
        return read_case(text, defaults, is_foreign=url is not None)
    except ApiError as error:
        raise CannotDiagnose(str(error)) from None


def diagnose_case(
    case: Case,
    config: EngineConfig | None,
    load: Callable[[EngineConfig], Runtime],
    url: str | None,
    api_key: str | None,
    timeout_s: float,
    tolerance: float | None,
    progress: Progress,
    compare: Diagnosis | Mapping[str, Any] | None = None,
) -> Diagnosis:
    """`load` starts the engine, which is needed only where there is no `url`."""
    for name, value in (("timeout", timeout_s), ("tolerance", tolerance)):
        if value is not None and not (math.isfinite(value) and 0 < value <= 1e6):
            raise CannotDiagnose(f"the {name} must be above 0 and at most a million, not {value}")
    first_run = None if compare is None else read_first_run(compare)
    with ExitStack() as cleanup:
        subject: Subject
        if url is not None:
            subject = cleanup.enter_context(closing(RemoteServer(url, case, api_key, timeout_s)))
        elif config is not None:
            progress(f"loading {config.model}")
            case = case.among(config.lora_modules)
            # An engine that would fail its self-check is just what the doctor is for.
            subject = LocalServer(cleanup.enter_context(closing(load(replace(config, skip_self_check=True)))))
        else:
            raise CannotDiagnose("name a model, the URL of a server, or both")
        reference, notes = None, [note] if (note := case.beyond_reference) else []
        if config is not None and not notes:
            from maskwright.doctor.reference import Reference

            progress(f"loading {config.model} in plain transformers, as the reference")
            reference = Reference.load(config)
            if isinstance(subject, RemoteServer):
                subject.spell = reference.prompt_text
        subject.tolerance = tolerance or subject.tolerance
        try:
            diagnosis = examine(case, subject, reference, progress, notes)
        except (CompilerUnavailable, ConstraintError, InvalidParameter, PromptError) as error:
            raise CannotDiagnose(str(error)) from None
    return diagnosis if first_run is None else compared(first_run, diagnosis)
