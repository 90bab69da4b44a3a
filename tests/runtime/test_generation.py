"""`Generation` alone: what it admits, yields, counts and releases."""

import asyncio
import math
import random
import threading
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from itertools import pairwise

import pytest
from runtime.scripted import scripted_runtime
from support.chat_models import family_tokenizer
from support.metrics import metric

from maskwright import Choice, ConstraintError, Regex
from maskwright.engine import EngineStopped, GenerationError, InvalidParameter, Logprob, Output
from maskwright.runtime import Chat, Delta, GuidedOptions, Task, Text, Tool, Tools, Usage
from maskwright.runtime.collector import OutputCollector, ReaderTooSlow, ReplyTooLarge, Source
from maskwright.runtime.limiter import Limiter, QueueFull

FREE = Task(Text([5, 6, 7]))
TWO = replace(FREE, sampling={"n": 2})
SCORED = replace(FREE, constraint=Choice(["a", "b"]), options=GuidedOptions(probabilities=True))


@pytest.fixture(scope="module")
def tokenizer():
    return family_tokenizer("qwen")


@pytest.fixture
def parts(tokenizer):
    runtime, engine = scripted_runtime(tokenizer)
    with closing(runtime):
        yield runtime, engine
    assert (engine.open, runtime.limiter.queued_seqs) == (set(), 0), "something was not released"


@pytest.fixture
def runtime(parts):
    return parts[0]


@pytest.fixture
def engine(parts):
    return parts[1]


def scores(logprob):
    return {"logprobs": (Logprob(1, b"", logprob),)}


def test_nothing_happens_until_it_is_entered(runtime, engine):
    runtime.start([Task(Text([]))]).close()
    assert engine.requests == []


def test_choices_are_numbered_through_the_tasks_and_a_prompt_counts_once(runtime, engine):
    with runtime.start([TWO, Task(Text([8]))]) as generation:
        engine.finish(1, "c", cached_tokens=1)
        engine.finish(0, "b", index=1, cached_tokens=3)
        engine.finish(0, "a", cached_tokens=2)
        assert [(delta.index, delta.content) for delta in generation] == [(2, "c"), (1, "b"), (0, "a")]
    assert generation.prompts == [[5, 6, 7], [8]]
    assert generation.usage == Usage(prompt_tokens=4, cached_tokens=3, completion_tokens=3)
    assert metric(runtime, "vllm:request_success_total", finished_reason="stop") == 3


@pytest.mark.parametrize(
    ("task", "error"),
    [
        (replace(FREE, constraint=Regex("(")), ConstraintError),
        (replace(FREE, sampling={"top_p": 2}), InvalidParameter),
        (Task(Text([5] * 2048)), InvalidParameter),
    ],
)
def test_if_one_task_is_refused_none_runs(runtime, engine, task, error):
    with pytest.raises(error), runtime.start([FREE, task]):
        pass
    assert engine.requests == []


def test_an_engine_that_stops_during_admission_leaves_nothing_reserved(runtime, engine, monkeypatch):
    prepare = runtime.prepare
    monkeypatch.setattr(runtime, "prepare", lambda task: engine.close() or prepare(task))
    with pytest.raises(EngineStopped):
        runtime.run([TWO])
    assert runtime.limiter.queued_seqs == 0


def test_an_interrupted_batch_aborts_and_releases_its_guides(runtime, engine, monkeypatch):
    released = []
    monkeypatch.setattr(runtime.guides, "touch", lambda backend, key: released.append(key))

    def interrupt(place):
        raise KeyboardInterrupt

    engine.on_submit = interrupt
    with pytest.raises(KeyboardInterrupt):
        runtime.run([replace(FREE, constraint=Regex(pattern)) for pattern in "ab"])
    assert set(released) == {Regex("a").key, Regex("b").key} and len(engine.requests) == 2 and not engine.open


def test_one_task_can_be_aborted_while_the_others_go_on(runtime, engine):
    with runtime.start([TWO, FREE]) as generation:
        engine.send(0, "on its way")
        generation.abort(0)
        assert (len(engine.open), runtime.limiter.queued_seqs) == (1, 1)
        engine.finish(1, "last")
        assert [delta.content for delta in generation] == ["last"]


def test_a_reader_that_is_cancelled_in_the_middle_of_the_submit_leaves_nothing_running(runtime, engine):
    is_submitting, may_go_on = threading.Event(), threading.Event()
    engine.on_submit = lambda place: is_submitting.set() or may_go_on.wait(60)

    async def cancel():
        entering = asyncio.ensure_future(runtime.start([FREE]).__aenter__())
        await asyncio.to_thread(is_submitting.wait, 60)
        entering.cancel()
        await asyncio.wait([entering])
        may_go_on.set()

    asyncio.run(cancel())  # it waits for the executor
    assert len(engine.requests) == 1 and not engine.open


@pytest.mark.parametrize(("tasks", "admitted"), [([FREE], 6), ([FREE, TWO], 2), ([SCORED], 2), ([TWO] * 9, 1)])
def test_a_burst_of_unread_streams_stops_at_the_queue_limit(runtime, engine, tasks, admitted):
    """An empty queue takes a request of any size."""
    runtime.limiter.max_queued_seqs = 6

    async def burst():
        async with AsyncExitStack() as streams:
            entering = (streams.enter_async_context(runtime.start(tasks)) for _ in range(20))
            return await asyncio.gather(*entering, return_exceptions=True)

    assert sum(isinstance(each, QueueFull) for each in asyncio.run(burst())) == 20 - admitted
    assert len(engine.requests) == admitted * len(tasks)


def test_a_finished_choice_leaves_the_queue_before_it_is_read(runtime, engine):
    with runtime.start([TWO]):
        engine.finish(0, "a", index=1)
        assert runtime.limiter.queued_seqs == 1


def test_a_stalled_stream_is_aborted_without_waiting_for_its_reader(runtime, engine):
    runtime.limiter.max_unread = 3
    with runtime.start([FREE]) as generation:
        deltas = iter(generation)
        for _ in range(10):
            engine.send(0, "a")
            assert next(deltas).content == "a"
        for _ in range(4):
            assert engine.open
            engine.send(0, "a")
        assert (engine.open, runtime.limiter.queued_seqs) == (set(), 0)
        engine.send(0, "on its way")
        assert metric(runtime, "maskwright:errors_total", code="reader_too_slow") == 1
        with pytest.raises(ReaderTooSlow):
            next(deltas)
    assert metric(runtime, "maskwright:errors_total", code="reader_too_slow") == 1


def test_an_unstreamed_reply_may_hold_only_so_many_logprobs(runtime, engine):
    runtime.limiter.max_unread = 3
    engine.on_submit = lambda place: [engine.send(place, "a", **scores(-1.0)) for _ in range(4)]
    with pytest.raises(ReplyTooLarge):
        runtime.run([FREE])


@pytest.mark.parametrize("stream", [False, True])
def test_a_text_that_fails_the_final_check_is_an_error_and_no_success(runtime, engine, stream):
    with runtime.start([replace(TWO, constraint=Regex("ab"))], stream=stream) as generation:
        for index, ending in enumerate("xb"):
            engine.send(0, "a", index)
            engine.finish(0, ending, index, complete=True)
        bad, good = (delta.finish for delta in generation if delta.finish)
    assert (bad.reason, bad.error.code, good.reason, good.backend) == (None, "failed_validation", "stop", "native")
    assert metric(runtime, "vllm:request_success_total") == 1
    assert metric(runtime, "maskwright:errors_total", code="failed_validation") == 1


def test_options_are_scored_for_all_choices_at_once_and_are_no_requests(runtime, engine):
    def answer(place):
        if place < 2:
            engine.finish(place, "a", complete=True)
        elif place == 5:  # only once both choices wait for their scores, and in another order
            engine.finish(5, "b", **scores(math.log(0.3)))
            engine.finish(3, "b", **scores(math.log(0.2)))
            engine.finish(2, error=GenerationError("model_failed", "it raised"), finish_reason=None)
            engine.finish(4, "a", **scores(math.log(0.1)))

    engine.on_submit = answer
    failed, scored = runtime.run([SCORED, SCORED])
    assert failed.finish.error.code == "model_failed"
    assert scored.finish.probabilities == pytest.approx({"a": 0.25, "b": 0.75})
    assert [request.record_stats for request in engine.requests] == [True] * 2 + [False] * 4
    assert metric(runtime, "vllm:request_success_total") == 1


def test_an_unstreamed_choice_wakes_its_reader_only_at_its_end():
    collector = OutputCollector(stream=False, max_unread=10)
    wakeup = collector.get()
    for letter in "abc":
        collector.put(Source(0), Output(0, letter))
    assert not wakeup.done()
    collector.put(Source(0), Output(0, finish_reason="stop"))
    assert wakeup.done() and collector.get() == (Source(0), Output(0, "abc", finish_reason="stop"))


@pytest.mark.parametrize(("others", "pieces"), [(0, ["a", "b", "c", "d"]), (100, ["a", "bcd"])])
def test_a_busy_runtime_merges_the_pieces_that_wait_for_a_reader(others, pieces):
    limiter = Limiter()
    limiter.reservation().take({0: others})
    collector = OutputCollector(stream=True, max_unread=10, is_busy=limiter.is_busy)
    collector.put(Source(0), Output(0, "a"))
    read = [collector.get()]
    for letter in "bcd":
        collector.put(Source(0), Output(0, letter))
    while isinstance(arrival := collector.get(), tuple):
        read.append(arrival)
    assert [output.text for _, output in read] == pieces


def test_it_can_block_inside_a_running_event_loop(runtime, engine):
    engine.on_submit = lambda place: threading.Thread(target=engine.finish, args=(place, "a")).start()

    async def run():
        return runtime.run([replace(FREE, constraint=Regex("a"))])

    assert [choice.text for choice in asyncio.run(run())] == ["a"]


@pytest.mark.parametrize("seed", range(20))
def test_joined_deltas_equal_the_whole_wherever_the_stream_is_cut(runtime, engine, tokenizer, seed):
    tools = Tools([Tool(name, None, {"type": "object"}) for name in "fg"], False, None, True)
    task = Task(Chat([{"role": "user", "content": "Hi"}]), tools=tools)
    calls = runtime.inputs.renderer.turn.calls.write([("f", {"a": "one two"}), ("g", {})])
    reasoning = tokenizer.encode("<think>\nSo, café \n\nit is.\n</think>\n\n")
    answer = tokenizer.encode(f"Here: {calls}")
    tokens, decode = reasoning + answer, runtime.vocabulary.decode

    def run(cuts, stream):
        with runtime.start([task], stream=stream) as generation:
            place = len(engine.requests) - 1
            for start, end in pairwise([0, *cuts, len(tokens)]):
                text = decode(tokens[max(start, len(reasoning)) : end]).decode()
                engine.send(place, text, token_ids=tuple(tokens[start:end]))
            engine.finish(place, complete=True)
            whole = Delta.join(list(generation))
        return replace(whole, tool_calls=[(call.name, call.arguments) for call in whole.tool_calls]), generation.usage

    cuts = sorted(random.Random(seed).sample(range(1, len(tokens)), 1 + 2 * seed))
    whole, usage = run(cuts, stream=False)
    assert run(cuts, stream=True) == (whole, usage)
    assert (whole.reasoning, whole.content.strip()) == ("So, café \n\nit is.", "Here:")
    assert whole.finish.reason == "tool_calls"
    assert whole.tool_calls == [("f", '{"a": "one two"}'), ("g", "{}")] and usage.reasoning_tokens == len(reasoning)
