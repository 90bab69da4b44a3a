"""Chooses the next experiments. Each round runs as one batch, and rounds end once there is a verdict."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from maskwright.doctor.bounds import bounded, bounded_tools
from maskwright.doctor.edits import sampled, spellings, unguided, with_options, without
from maskwright.doctor.experiments import MOST_TOKENS, Experiment, Kind, Subject
from maskwright.doctor.findings import Findings
from maskwright.doctor.measurements import measurements
from maskwright.doctor.results import Result
from maskwright.doctor.symptoms import Symptom
from maskwright.doctor.verdict import Verdict
from maskwright.guided import JsonSchema
from maskwright.runtime import Chat, Task, Text
from maskwright.runtime.hint import with_hint
from maskwright.templates.tools import Tools

_GLANCE_TOKENS = 160
"""Enough tokens to find an engine or template fault. If none shows, a long reply is rerun up to `MOST_TOKENS`."""
_PLAIN_TOKENS = 24
_AMPLE_TOKENS = 512
_MODEST_TOKENS = 256
_ONE_SPACE = {"guided_whitespace_pattern": " ?"}  # as vLLM read it before 0.12
_OUR_GUIDE = "Serve it with a backend that bounds whitespace, such as Maskwright's native one."
_BRIEF = "Answer in one short sentence."
_SAMPLING_TWEAKS = {"presence_penalty": 0.0, "frequency_penalty": 0.0, "repetition_penalty": 1.0, "logit_bias": {}}


@dataclass(frozen=True)
class Plan:
    """Plans each round from the `findings` so far. `stop_ids` and `as_chat` come from the reference model."""

    task: Task
    subject: Subject
    findings: Findings
    stop_ids: tuple[int, ...] = ()
    as_chat: tuple[int, ...] | None = None
    """The token ids of a raw prompt, rendered as a user message with the chat template."""

    def rounds(self) -> Iterator[Iterator[Experiment]]:
        for patience in (_GLANCE_TOKENS, MOST_TOKENS):
            self.findings.forget(Kind.REPLAY, Kind.AGAIN)
            yield self._replay(patience)
            yield self._template(patience)
            yield self._own_template_on_reference()
            yield self._template_with_room()
            if self.findings.replay.symptoms != (Symptom.ENDLESS,):
                break
        if self.findings.replay.is_well:
            return
        yield self._again(MOST_TOKENS)
        if self.findings.replay.is_only_cut:
            yield self._budget()
        yield self._guide()
        yield self._guide_on_reference()
        yield self._budget()
        yield self._guide_with_room()
        yield self._prompt()
        yield self._with_room(self.findings.of(Kind.BOUNDED_SCHEMA, Kind.BRIEF, Kind.NO_CONSTRAINT))

    def fixes(self, verdict: Verdict) -> Iterator[Iterable[Experiment]]:
        """Yields rounds after the verdict, to find a fix if there is none yet, or a simpler one."""
        findings, task = self.findings, self.task
        if verdict.name == "engine":
            budget = min(task.sampling.get("max_tokens", _PLAIN_TOKENS), _PLAIN_TOKENS)
            change = f"{findings.advice.engine.rstrip('.')}: plain transformers runs this model."
            yield [Experiment(Kind.PLAIN, sampled(self._own_task(), max_tokens=budget, temperature=0.0), change)]
        elif verdict.name == "template" and verdict.cure is None and findings.counts.is_far_too_long:
            yield self._own_template()
            yield self._own_template_on_reference()
        elif verdict.name == "guide" and verdict.cure is None:
            yield self._other_fields()
        swap = verdict.cure if verdict.cure and verdict.cure.kind == Kind.BACKEND else None
        if swap and swap.backend not in verdict.backends and swap.experiment.task.options != task.options:
            yield [self._guided(Kind.BACKEND_ALONE, replace(task, backend=swap.backend))]

    def _replay(self, patience: int) -> Iterator[Experiment]:
        yield Experiment(Kind.REPLAY, self.task, patience=patience)
        yield from measurements(self.task, self.findings, self.stop_ids)

    def _again(self, patience: int) -> Iterator[Experiment]:
        """The control run: a remote server may be nondeterministic, and then an apparent fix may be chance."""
        if self.subject.is_remote and not self.findings.replay.is_well:
            yield Experiment(Kind.AGAIN, self.task, patience=patience)

    def _template(self, patience: int) -> Iterator[Experiment]:
        replay, sampling = self.findings.replay, self.task.sampling
        if not self.findings.template_is_wrong:  # a differing prompt is proof enough
            yield from self._again(patience)
        stops_alike = self.subject.stop_ids == frozenset(self.stop_ids) and not sampling.get("ignore_eos")
        if self.findings.prompt_differs or not stops_alike:
            yield from self._own_template()
        if replay.reply.ending == "stop" and sampling.get("stop") and not replay.is_well:
            yield Experiment(Kind.NO_STOP_STRINGS, without(self.task, "stop"), "Leave out stop.")
        if self.as_chat and not replay.is_only_cut and not replay.reply.failed and self.task.constraint is None:
            change = "Send the prompt as a user message, through the model's chat template."
            yield Experiment(Kind.AS_CHAT, replace(self._own_task(), prompt=Text(self.as_chat)), change)

    def _own_template(self) -> Iterator[Experiment]:
        if self.findings.own_prompt and not self.findings.has_remote_tools:
            yield Experiment(Kind.OWN_TEMPLATE, self._own_task(), self._own_change())

    def _own_template_on_reference(self) -> Iterator[Experiment]:
        """For a server that has no raw route, or takes no constraint there."""
        if self.subject.is_remote and self.findings.template_is_wrong and self.findings.own_template_run is None:
            yield from (replace(each, kind=Kind.PLAIN_TEMPLATE) for each in self._own_template())

    def _template_with_room(self) -> Iterator[Experiment]:
        if self.findings.template_is_wrong:
            for experiment in self._with_room(self.findings.of(Kind.OWN_TEMPLATE, Kind.PLAIN_TEMPLATE)):
                yield experiment
                if self.findings.replay.is_only_cut:
                    yield from self._budget()

    def _guide(self) -> Iterator[Experiment]:
        task, constraint, replay = self.task, self.task.constraint, self.findings.replay
        is_ours = "native" in self.subject.backends
        if not (task.is_guided and self.subject.backends) or (self.findings.has_remote_tools and not is_ours):
            return
        has_json = isinstance(constraint, JsonSchema) or task.tools is not None
        if is_ours:  # only some backends can jump forward or close the text early, so turn both off for all
            task = with_options(task, force_tokens=False, on_length="truncate")
        if self.subject.is_remote:
            yield Experiment(Kind.UNKNOWN_BACKEND, sampled(replace(task, backend="no-such-backend"), max_tokens=1))
        elif isinstance(constraint, JsonSchema) and constraint.whitespace_pattern is None:
            task = with_options(task, whitespace=constraint.whitespace)
        for name in self.subject.backends:
            if is_ours or name != replay.backend:
                yield self._guided(Kind.BACKEND, replace(task, backend=name))
        if not has_json or task.options.whitespace in ("spaced", "compact"):
            return
        if not is_ours:
            yield Experiment(Kind.WHITESPACE, task, f"Send {json.dumps(_ONE_SPACE)}.", _ONE_SPACE)
            return
        # Change only the whitespace: the request's own backend keeps jump-forward and early closing.
        spaced = with_options(self.task, whitespace="spaced")
        yield self._guided(Kind.WHITESPACE, spaced)
        for name in self.subject.backends:
            if name != replay.backend and not self.subject.is_remote:
                yield self._guided(Kind.WHITESPACE, replace(with_options(task, whitespace="spaced"), backend=name))

    def _guide_on_reference(self) -> Iterator[Experiment]:
        """Runs the native backend on the reference model, for a server on which no backend swap helped."""
        findings = self.findings
        if not self.subject.is_remote:
            return
        if self.task.is_guided:
            yield self._no_constraint()
        is_wanted = self.task.constraint is not None or findings.is_blurred
        if is_wanted and findings.own_prompt and not (findings.has_remote_tools or findings.replay.reply.failed):
            change = findings.advice.whitespace if findings.replay.stalls else findings.advice.backend
            yield Experiment(Kind.PLAIN, self._own_task(), change or _OUR_GUIDE)

    def _other_fields(self) -> Iterator[Experiment]:
        """Asks in other words for what a remote server did not enforce."""
        task, replay = self.task, self.findings.replay
        if task.tools is not None:
            strict = [{**tool, "function": tool["function"] | {"strict": True}} for tool in _definitions(task.tools)]
            fields = {"tools": strict} | ({} if task.tools.must_call else {"tool_choice": "required"})
            change = 'Send "strict": true in each tool, and a tool_choice that requires a call.'
            yield Experiment(Kind.STRICT_CALL, task, change, fields)
        elif Symptom.INVALID in replay.symptoms or replay.reply.failed:
            for fields in spellings(task.constraint):
                change = f"Send the constraint as {json.dumps(fields, ensure_ascii=False)}."
                yield Experiment(Kind.OTHER_FIELD, task, change, fields)

    def _guide_with_room(self) -> Iterator[Experiment]:
        replay = self.findings.replay
        longest = self.findings.first(Kind.MORE_TOKENS) or replay
        if not {Symptom.BLANK, Symptom.RUNAWAY, Symptom.ERROR, Symptom.REFUSED}.isdisjoint(longest.symptoms):
            swaps = [swap for swap in self.findings.of(Kind.BACKEND) if swap.backend != replay.backend]
            changes = [*self.findings.of(Kind.WHITESPACE), *swaps, *self.findings.of(Kind.PLAIN)]
            yield from self._with_room(filter(self.findings.took_effect, changes))

    def _budget(self) -> Iterator[Experiment]:
        symptoms, asked = self.findings.replay.symptoms, self.task.sampling.get("max_tokens")
        if symptoms[0] in (Symptom.EMPTY, Symptom.REFUSED, Symptom.ERROR) and asked:
            budget = min(_MODEST_TOKENS, self._room // 2, asked // 2)
            if budget > 0:
                change = f"Set max_tokens to {budget}."
                yield Experiment(Kind.FEWER_TOKENS, sampled(self.task, max_tokens=budget), change)
        if Symptom.CUT in symptoms and Symptom.RUNAWAY not in symptoms and (budget := self._larger_budget()):
            yield Experiment(Kind.MORE_TOKENS, sampled(self.task, max_tokens=budget), f"Set max_tokens to {budget}.")

    def _prompt(self) -> Iterator[Experiment]:
        task, prompt, constraint = self.task, self.task.prompt, self.task.constraint
        if isinstance(prompt, Chat) and _is_plain_text(prompt):
            if constraint is None:
                *earlier, last = prompt.messages
                messages = [*earlier, {**last, "content": f"{last['content']}\n\n{_BRIEF}"}]
                change = f'End the last message with "{_BRIEF}"'
                yield Experiment(Kind.BRIEF, replace(task, prompt=replace(prompt, messages=messages)), change)
            elif task.options.hint is not True:
                messages = with_hint(prompt.messages, constraint)
                added = messages[-1]["content"].removeprefix(prompt.messages[-1]["content"]).strip()
                change = f"End the last message with: {added}"
                yield Experiment(Kind.HINT, replace(task, prompt=replace(prompt, messages=messages)), change)
        if task.tools is not None and (tools := bounded_tools(task.tools)) != task.tools:
            fields = {"parallel_tool_calls": False, "tools": _definitions(tools)}
            change = f"Bound the calls, and their arrays and strings: send {json.dumps(fields, ensure_ascii=False)}."
            yield Experiment(Kind.BOUNDED_SCHEMA, replace(task, tools=tools), change, fields)
        elif isinstance(constraint, JsonSchema) and (schema := bounded(constraint.schema)) != constraint.schema:
            change = f"Bound the schema's arrays and strings: {json.dumps(schema, ensure_ascii=False)}."
            yield Experiment(Kind.BOUNDED_SCHEMA, replace(task, constraint=task.options.json_schema(schema)), change)
        if task.is_guided:
            yield self._no_constraint()
        sampling = self.subject.sampling(task)
        plain = {name: off for name, off in _SAMPLING_TWEAKS.items() if sampling.get(name, off) != off}
        if sampling.get("temperature", 1):
            plain["temperature"] = 0.0
        if plain:
            yield Experiment(Kind.PLAIN_SAMPLING, sampled(task, **plain), f"Send {json.dumps(plain)}.")

    def _with_room(self, results: Iterable[Result]) -> Iterator[Experiment]:
        """Retries the first merely truncated result with a larger `max_tokens`, since two faults can overlap."""
        cut = next((result.experiment for result in results if result.is_only_cut), None)
        if cut and (budget := self._larger_budget()):
            task = sampled(cut.task, max_tokens=budget)
            if "seed" not in self.task.sampling:
                task = without(task, "seed")  # the doctor added it for one sample
            yield replace(cut, task=task, change=f"{cut.change} Set max_tokens to {budget}.", has_room=True)

    def _no_constraint(self) -> Experiment:
        change = "Leave the constraint out, or write one that fits what the prompt asks for."
        if self.task.tools is not None:
            change = "Leave the tools and any other constraint out, or offer tools that fit what the prompt asks for."
        return Experiment(Kind.NO_CONSTRAINT, unguided(self.task, self.task.prompt, self.task.sampling), change)

    def _guided(self, kind: Kind, task: Task) -> Experiment:
        fields: dict[str, Any] = {}
        if task.backend not in (None, self.findings.replay.backend):
            fields["guided_decoding_backend"] = task.backend
        if options := dict(sorted(task.options.given().items() - self.task.options.given().items())):
            fields["guided_options"] = options
        return Experiment(kind, task, f"Send {json.dumps(fields)}.")

    def _own_task(self) -> Task:
        stops = [*self.task.sampling.get("stop_token_ids", ()), *self.stop_ids]
        task = sampled(without(self.task, "ignore_eos"), stop_token_ids=stops)
        own = self.findings.own_prompt or self.findings.replay.reply.prompt_ids
        return replace(with_options(task, hint=None), prompt=Text(own) if own else task.prompt)

    def _own_change(self) -> str:
        if self.findings.template_is_wrong:
            advice = self.findings.advice
            return advice.template if isinstance(self.task.prompt, Chat) else advice.raw_prompt
        if self.findings.prompt_differs:
            return "Send the system message that the model's own template adds by default."
        return f"Stop at the model's own stop tokens: send stop_token_ids {list(self.stop_ids)}, and no ignore_eos."

    def _larger_budget(self) -> int | None:
        asked = self.task.sampling.get("max_tokens", 0)
        budget = min(max(_AMPLE_TOKENS, 4 * asked), MOST_TOKENS, self._room)
        return budget if budget > asked else None

    @property
    def _room(self) -> int:
        counts = (result.reply.prompt_tokens or 0 for result in self.findings.of(Kind.REPLAY, Kind.FREE))
        prompt_tokens = max(*counts, len(self.findings.own_prompt or ()))
        return self.subject.context - prompt_tokens if self.subject.context else MOST_TOKENS


def _definitions(tools: Tools) -> list[dict[str, Any]]:
    return [tool.definition() for tool in tools.offered]


def _is_plain_text(chat: Chat) -> bool:
    """Whether all contents are strings, with no tool calls, and the last message is the user's."""
    is_text = all(isinstance(each, dict) and isinstance(each.get("content"), str) for each in chat.messages)
    has_calls = is_text and any(each.get("tool_calls") or not each.get("role") for each in chat.messages)
    return is_text and not has_calls and bool(chat.messages) and chat.messages[-1]["role"] == "user"
