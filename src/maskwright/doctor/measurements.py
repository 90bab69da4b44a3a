"""The short runs that show what a server does with any request. They go out beside the replay."""

from collections.abc import Iterator
from dataclasses import replace

from maskwright.doctor.edits import reworded, sampled, unguided, without
from maskwright.doctor.experiments import Experiment, Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.probes import CHAT_PROBE, ONE_TOKEN_PROMPT, PROBE_PROMPT, PROSE_PROMPT
from maskwright.runtime import Chat, Task, Text

_GREEDY = {"temperature": 0.0, "max_tokens": 16, "repetition_penalty": 1.0}
_CHAT_PROBE_TOKENS = 28
"""Enough for the answer, and to see whether the server stops after it."""
_PROSE_TOKENS = 6
_CUTTABLE_CHARS = 200


def chat_probe(task: Task) -> Task | None:
    """The fixed chat, with the template settings of a task that is a chat."""
    if not isinstance(task.prompt, Chat):
        return None
    chat = Chat(list(CHAT_PROBE), variables=task.prompt.variables)
    return unguided(task, chat, {**_GREEDY, "max_tokens": _CHAT_PROBE_TOKENS})


def measurements(task: Task, findings: Findings, stop_ids: tuple[int, ...]) -> Iterator[Experiment]:
    yield Experiment(Kind.PROBE, unguided(task, Text(PROBE_PROMPT), _GREEDY))
    if not findings.is_remote:
        return
    yield Experiment(Kind.FREE, unguided(task, task.prompt, _GREEDY))
    if own := findings.own_prompt:
        yield Experiment(Kind.FREE_OWN, unguided(task, Text(own), {**_GREEDY, "stop_token_ids": stop_ids}))
    if chat := chat_probe(task):
        yield Experiment(Kind.CHAT_PROBE, chat)
        if findings.own_chat_probe:
            yield Experiment(Kind.CHAT_PROBE_OWN, replace(chat, prompt=Text(findings.own_chat_probe)))
    if findings.is_tolerance_measured and findings.reference_loss is not None:
        yield Experiment(Kind.ONE_TOKEN, unguided(task, Text(ONE_TOKEN_PROMPT), {**_GREEDY, "max_tokens": 1}))
    yield from _counts(task)
    if task.constraint is not None and task.tools is None:
        is_chat = isinstance(task.prompt, Chat)
        prose = Chat([{"role": "user", "content": PROSE_PROMPT}]) if is_chat else Text(PROSE_PROMPT)
        greedy = sampled(without(task, "stop"), temperature=0.0, max_tokens=_PROSE_TOKENS)
        yield Experiment(Kind.PROSE, replace(greedy, prompt=prose))


def _counts(task: Task) -> Iterator[Experiment]:
    counted = sampled(task, temperature=0.0, max_tokens=1)
    prompt, words = reworded(task.prompt)
    may_be_cut = words and (task.tools is not None or len(str(task.prompt)) >= _CUTTABLE_CHARS)
    if may_be_cut or task.tools is not None:
        yield Experiment(Kind.COUNT, counted)
    if may_be_cut:
        yield Experiment(Kind.REWORDED, replace(counted, prompt=prompt), words_changed=words)
