import asyncio
import math
import threading

import pytest
from pydantic import BaseModel
from server.harness import wait_until
from support.models import answers, prefers

import maskwright as mw
from maskwright.runtime import Runtime

HI = [{"role": "user", "content": "Hi"}]
TEXT = '{"name": "Zoë \\"Z\\"", "ages": [-12, 3.5], "ok": true}'


class Person(BaseModel):
    name: str
    ages: list[float]
    ok: bool


def test_a_stream_has_the_new_text_and_the_data_so_far(llm, model, vocabulary):
    model.script = answers(vocabulary, TEXT)
    pieces = list(llm.stream(HI, Person, temperature=0, fields=True))
    assert "".join(piece.text for piece in pieces) == TEXT
    assert {"name": "Zo"} in [piece.partial for piece in pieces]
    assert all(isinstance(piece.partial, dict) for piece in pieces)
    assert pieces[-1].partial == {"name": 'Zoë "Z"', "ages": [-12, 3.5], "ok": True}
    assert [piece.result for piece in pieces] == [
        *[None] * (len(pieces) - 1),
        llm.chat(HI, Person, temperature=0, fields=True),
    ]


def test_a_raw_prompt_streams_its_text(llm):
    assert [piece.partial for piece in llm.stream("Say:")][-1] == "Hello world"
    with pytest.raises(TypeError, match="one reply"):
        next(llm.stream("Say:", n=2))


def test_a_stream_that_is_left_is_aborted_and_one_that_fails_raises(llm, model, vocabulary):
    model.script = prefers(vocabulary, "a")
    for _ in llm.stream("a", max_tokens=1000):
        break
    assert llm._runtime.limiter.queued_seqs == 0
    model.script = lambda tokens: {5: math.nan}
    with pytest.raises(Exception, match="NaN"):
        list(llm.stream("a"))


def test_async_calls_give_what_blocking_ones_do(llm, model, vocabulary):
    model.script = answers(vocabulary, TEXT)
    expected = llm.chat(HI, Person, temperature=0)
    llm.close()

    async def main():
        async with mw.AsyncLLM("mock") as llm:
            one, many = await asyncio.gather(
                llm.chat(HI, Person, temperature=0), llm.chat([HI, []], Person, temperature=0, return_exceptions=True)
            )
            pieces = [piece async for piece in llm.stream(HI, Person, temperature=0)]
            assert one == many[0] == pieces[-1].result == expected and isinstance(many[1], ValueError)
            assert (await llm.generate("a", mw.Choice(["b"]))).parsed == "b"
        with pytest.raises(Exception) as caught:
            await llm.chat(HI)
        assert caught.value.code == "engine_stopped"

    asyncio.run(main())


def test_the_loop_runs_while_the_model_loads_and_generates_and_a_cancelled_call_is_aborted(model, monkeypatch):
    may_load, is_generating, may_go_on, load = threading.Event(), threading.Event(), threading.Event(), Runtime.load
    monkeypatch.setattr(Runtime, "load", lambda *args, **settings: may_load.wait(60) and load(*args, **settings))

    async def main():
        asyncio.get_running_loop().call_soon(may_load.set)
        async with mw.AsyncLLM("mock") as llm:
            model.script = lambda tokens: is_generating.set() or (may_go_on.wait(60) and {50: 50.0})
            call = asyncio.create_task(llm.generate("a", max_tokens=1000))
            await asyncio.to_thread(wait_until, is_generating.is_set)
            call.cancel()
            await asyncio.wait([call])
            before = model.passes
            may_go_on.set()
            await llm.generate("a", max_tokens=5)
            assert call.cancelled() and model.passes <= before + 6

    asyncio.run(main())


def test_a_model_that_cannot_load_raises_where_it_is_awaited(tmp_path):
    async def main():
        async with mw.AsyncLLM(tmp_path):
            pass

    with pytest.raises(ValueError, match="dtype"):
        mw.AsyncLLM(tmp_path, dtype="float7")
    with pytest.raises((OSError, ValueError), match=str(tmp_path)):
        asyncio.run(main())
