"""The `maskwright` command, with replicas that tell which process answered and what its engine is doing."""

import os
import time
from contextlib import contextmanager
from functools import partial

from starlette.responses import JSONResponse

from maskwright.cli import main
from maskwright.server import replicas


@contextmanager
def open_probed(open_app):
    with open_app() as (runtime, app):
        from support.engines import engine_of
        from torch.nn.modules.module import register_module_forward_pre_hook

        register_module_forward_pre_hook(_dawdle)

        async def probed(scope, receive, send):
            if scope["path"] == "/stop-engine":
                engine_of(runtime).shutdown()
            if scope["path"] in ("/stop-engine", "/probe"):
                facts = {"pid": os.getpid(), "sequences": engine_of(runtime).open_sequences, "home": os.environ["HOME"]}
                return await JSONResponse(facts)(scope, receive, send)

            async def signed(message):
                if "headers" in message:
                    message = {**message, "headers": [*message["headers"], (b"pid", b"%d" % os.getpid())]}
                await send(message)

            return await app(scope, receive, signed)

        yield runtime, probed


def _dawdle(module, _):
    """A reply of the context's length then outlasts any test."""
    if type(module).__name__ == "Embedding":
        time.sleep(0.02)


def run():
    replicated = replicas.replicated
    replicas.replicated = lambda open_app, *rest, **more: replicated(partial(open_probed, open_app), *rest, **more)
    main()
