"""`maskwright serve`."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from maskwright.cli.errors import CommandError
from maskwright.cli.flags import DEFAULT_MODEL, MODEL_HELP, flag, read_size, switch, with_model_flags
from maskwright.cli.listening import bind, listen, run
from maskwright.cli.server_flags import ServerFlags
from maskwright.cli.terminal import start_logging
from maskwright.runtime import Runtime
from maskwright.runtime.interpreter import tuned_for_serving
from maskwright.server.admission import KEEP_ALIVE_TIMEOUT_S, MAX_QUEUED_SEQUENCES, Admission

if TYPE_CHECKING:
    from starlette.types import ASGIApp

logger = logging.getLogger(__name__)

LogLevel = Literal["debug", "info", "warning", "error", "critical"]


def _limit(text: str, envvar: str | None = None) -> Any:
    return Option(min=1, help=text, envvar=envvar, rich_help_panel="Limits")


@with_model_flags
def serve(
    flags: ServerFlags,
    context: Context,
    model_tag: Annotated[str | None, Argument(metavar="[MODEL]", help=MODEL_HELP, show_default=DEFAULT_MODEL)] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    uvicorn_log_level: Annotated[LogLevel, Option(help="Above info, requests are not logged.")] = "info",
    replicas: Annotated[int | None, Option(min=1, metavar="N", help="Copies of the model, on Ray Serve.")] = None,
    ray_address: Annotated[str | None, Option(metavar="HOST:PORT", help="A Ray cluster for --replicas.")] = None,
    api_key: Annotated[
        list[str] | None,
        Option(
            envvar="VLLM_API_KEY", metavar="KEY...", help="Requests must bring one of these.", rich_help_panel="Limits"
        ),
    ] = None,
    max_body_bytes: Annotated[
        str, flag("Limits", "The largest request.", "SIZE")
    ] = f"{Admission.max_body_bytes >> 20}M",
    max_open_requests: Annotated[int, _limit("Requests at once; more get a 429.")] = Admission.max_open_requests,
    max_queued_seqs: Annotated[int, _limit("Sequences that run or wait; more get a 429.")] = MAX_QUEUED_SEQUENCES,
    shutdown_timeout: Annotated[int, _limit("Seconds that open requests get after SIGTERM.")] = 60,
    timeout_keep_alive: Annotated[
        int, _limit("Seconds that an idle connection stays open.", envvar="VLLM_HTTP_TIMEOUT_KEEP_ALIVE")
    ] = KEEP_ALIVE_TIMEOUT_S,
    disable_diagnose: Annotated[
        bool, switch("Limits", "Turn off /v1/diagnose, which loads a second copy of the model.", "--disable-diagnose")
    ] = False,
) -> None:
    """Serve a model over an OpenAI-compatible API."""
    from maskwright.server.middleware import AdmissionMiddleware

    if not all(key and key == key.strip() for key in api_key or ()):
        raise CommandError("an API key cannot be empty, or start or end with a space")
    body_bytes = read_size("--max-body-bytes", max_body_bytes) or Admission.max_body_bytes
    admission = Admission(api_key or (), body_bytes, max_open_requests)
    if model_tag and flags.model not in (None, model_tag, context.lookup_default("model")):
        raise CommandError(f"two models are named, {model_tag} and {flags.model}: give one")
    if ray_address is not None and replicas is None:
        raise CommandError("--ray-address needs --replicas")
    start_logging()
    flags = replace(flags, model=model_tag or flags.model).resolved()
    flags.options()  # a mistake in them need not wait for the model
    with bind(host, port) as listener, ExitStack() as cleanup:
        open_app = partial(_open_app, flags, max_queued_seqs, not disable_diagnose, replicas is None)
        lost = Future[str]()
        if replicas is None:
            runtime, app = cleanup.enter_context(open_app())
            lost = runtime.engine_lost
        else:
            app = cleanup.enter_context(_replicated(open_app, flags, replicas, ray_address))
        listen(listener, host, port)
        run(
            AdmissionMiddleware(app, admission), listener, uvicorn_log_level, shutdown_timeout, lost, timeout_keep_alive
        )


@contextmanager
def _open_app(
    flags: ServerFlags, max_queued: int, can_diagnose: bool, is_apart: bool
) -> Iterator[tuple[Runtime, "ASGIApp"]]:
    start_logging()  # a replica is a process of its own
    with closing(flags.load(is_apart)) as runtime, tuned_for_serving(has_engine=not is_apart):
        logger.info("%s: %s", flags.model_name, runtime.info.description)
        if not runtime.inputs.renderer.has_template:
            logger.warning("the model has no chat template: only /v1/completions works, unless you give one")
        yield runtime, flags.app(runtime, max_queued, can_diagnose)


@contextmanager
def _replicated(open_app: Any, flags: ServerFlags, count: int, address: str | None) -> Iterator["ASGIApp"]:
    from maskwright.server.replicas import ReplicaError, replicated

    try:
        with replicated(open_app, flags.config(), count, address) as app:
            yield app
    except ReplicaError as error:
        raise CommandError(str(error), status=1) from None
