"""Stands in for `Guides` while those are in the engine's process, where their matchers run."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from maskwright.guided.composites import AnyConstraint
from maskwright.guided.errors import TooDeep
from maskwright.guided.protocol import Guide, Matcher
from maskwright.runtime.engine_process.client import ProcessClient
from maskwright.runtime.guides import Guides
from maskwright.runtime.options import GuidedOptions


@dataclass(eq=False)
class RemoteGuide:
    """The child holds the guide under `number` for as long as this object lives."""

    number: int
    notes: list[str]
    compile_here: Callable[[], Future[Guide]]

    def matcher(self) -> Matcher:
        """Only the doctor needs one in this process."""
        return self.compile_here().result().matcher()


class RemoteGuides:
    def __init__(self, engine: ProcessClient, local: Guides) -> None:
        self._engine, self._local = engine, local

    def get(
        self, backend: str, constraint: AnyConstraint, options: GuidedOptions, tool: str | None = None
    ) -> Future[Guide]:
        _ = constraint.key  # it is kept in the constraint, so that the engine's process need not hash a large schema
        try:
            number, answer = self._engine.ask("compile", backend, constraint, options, tool)
        except RecursionError:
            raise TooDeep from None
        guide: Future[Guide] = Future()
        guide.set_running_or_notify_cancel()

        def resolve(answer: Future[list[str]]) -> None:
            if (error := answer.exception()) is not None:
                return guide.set_exception(error)
            remote = RemoteGuide(number, answer.result(), partial(self._local.get, backend, constraint, options, tool))
            weakref.finalize(remote, self._engine.send, "drop", number)
            return guide.set_result(remote)

        answer.add_done_callback(resolve)
        return guide

    def touch(self, backend: str, constraint_key: str) -> None:
        self._engine.send("touch", backend, constraint_key)

    def shed_load(self) -> None:
        self._engine.send("shed_load")

    def close(self) -> None:
        self._local.close()
