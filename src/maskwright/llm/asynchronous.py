"""`AsyncLLM`, whose calls are coroutines."""
# mypy: disable-error-code="overload-overlap"

import asyncio
import weakref
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, Self, overload

from typing_extensions import TypeForm

from maskwright.guided import Constraint
from maskwright.llm.calls import Call, Constraints, Messages
from maskwright.llm.loading import StrPath, runtime_loader
from maskwright.llm.results import Piece, Result, T
from maskwright.runtime import Runtime
from maskwright.runtime.waiting import OnEventLoop


class AsyncLLM:
    """`LLM` for asyncio, with the same arguments. Concurrent calls share a batch, and cancelling one aborts it.

    The model loads on a thread. `async with` waits for that, and so does the first call.
    """

    def __init__(self, model: StrPath, **settings: Any) -> None:
        loader = ThreadPoolExecutor(1, "maskwright-loader")
        self._loading = loader.submit(runtime_loader(model, **settings))
        loader.shutdown(wait=False)
        self._finalizer = weakref.finalize(self, self._loading.add_done_callback, _close_loaded)

    @overload
    async def generate(self, prompts: str, constraint: TypeForm[T], *, n: int, **options: Any) -> list[Result[T]]: ...
    @overload
    async def generate(self, prompts: Any, constraint: Any = None, *, n: int, **options: Any) -> list[Any]: ...
    @overload
    async def generate(self, prompts: str, constraint: TypeForm[T], **options: Any) -> Result[T]: ...
    @overload
    async def generate(self, prompts: str, constraint: Constraint | None = None, **options: Any) -> Result: ...
    @overload
    async def generate(
        self, prompts: Sequence[str], constraint: TypeForm[T], *, return_exceptions: Literal[True], **options: Any
    ) -> list[Result[T] | Exception]: ...
    @overload
    async def generate(self, prompts: Sequence[str], constraint: TypeForm[T], **options: Any) -> list[Result[T]]: ...
    @overload
    async def generate(
        self, prompts: Sequence[str], constraint: Constraints = None, **options: Any
    ) -> list[Result]: ...
    async def generate(self, prompts: Any, constraint: Any = None, **options: Any) -> Any:
        """As `LLM.generate`."""
        return await self._run(Call.generate(prompts, constraint, **options))

    @overload
    async def chat(
        self, conversations: Messages, constraint: TypeForm[T], *, n: int, **options: Any
    ) -> list[Result[T]]: ...
    @overload
    async def chat(self, conversations: Any, constraint: Any = None, *, n: int, **options: Any) -> list[Any]: ...
    @overload
    async def chat(self, conversations: Messages, constraint: TypeForm[T], **options: Any) -> Result[T]: ...
    @overload
    async def chat(self, conversations: Messages, constraint: Constraint | None = None, **options: Any) -> Result: ...
    @overload
    async def chat(
        self,
        conversations: Sequence[Messages],
        constraint: TypeForm[T],
        *,
        return_exceptions: Literal[True],
        **options: Any,
    ) -> list[Result[T] | Exception]: ...
    @overload
    async def chat(
        self, conversations: Sequence[Messages], constraint: TypeForm[T], **options: Any
    ) -> list[Result[T]]: ...
    @overload
    async def chat(
        self, conversations: Sequence[Messages], constraint: Constraints = None, **options: Any
    ) -> list[Result]: ...
    async def chat(self, conversations: Any, constraint: Any = None, **options: Any) -> Any:
        """As `LLM.chat`."""
        return await self._run(Call.chat(conversations, constraint, **options))

    @overload
    def stream(self, prompt: str | Messages, constraint: TypeForm[T], **options: Any) -> AsyncIterator[Piece[T]]: ...
    @overload
    def stream(
        self, prompt: str | Messages, constraint: Constraint | None = None, **options: Any
    ) -> AsyncIterator[Piece]: ...
    async def stream(self, prompt: Any, constraint: Any = None, **options: Any) -> AsyncIterator[Piece]:
        """As `LLM.stream`."""
        call = Call.stream(prompt, constraint, **options)
        async with call.start(await self._loaded(), stream=True) as generation:
            async for delta in generation:
                if piece := call.piece(delta):
                    yield piece

    async def close(self) -> None:
        """Stops the engine. Leaving an `async with` block does the same, and so does dropping the object."""
        await asyncio.to_thread(self._finalizer)

    async def __aenter__(self) -> Self:
        await self._loaded()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _loaded(self) -> Runtime:
        return await OnEventLoop().result(self._loading)

    async def _run(self, call: Call) -> Any:
        async with call.start(await self._loaded()) as generation:
            with call.collecting(generation) as collect:
                async for choice in generation:
                    collect(choice)
        return call.outcome(generation)


def _close_loaded(loading: Future[Runtime]) -> None:
    if loading.exception() is None:
        loading.result().close()
