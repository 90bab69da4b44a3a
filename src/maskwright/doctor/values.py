"""Finds what is wrong with a constraint, or with the values of a reply that shows no symptom."""

import math
from collections.abc import Iterator, Sequence

from maskwright.doctor.experiments import Candidate, Observation
from maskwright.engine.request import Decision
from maskwright.guided import Choice, ConstraintError, Grammar, JsonSchema, Regex
from maskwright.guided.backends.judge import fault_in
from maskwright.guided.compiler.schema.lint import find_mistakes
from maskwright.runtime import Task
from maskwright.runtime.fields import Document, assess

_CODES = ("value_overruled", "unknown_keyword")


def constraint_fault(task: Task) -> ConstraintError | None:
    """Why the native backend refuses the task's constraint or one of its tools."""
    if isinstance(task.constraint, JsonSchema | Regex | Choice | Grammar) and (fault := fault_in(task.constraint)):
        return fault
    for tool in task.tools.offered if task.tools else ():
        if fault := fault_in(JsonSchema(tool.schema)):
            return ConstraintError(f"{fault.reason}, in the parameters of {tool.name!r}", fault.path)
    return None


def doubts(task: Task, reply: Observation) -> list[str]:
    """Maskwright reports them as warnings. For another server they come from the schema and the raw logprobs."""
    if reply.backend is not None or not isinstance(task.constraint, JsonSchema):
        return [warning.message for warning in reply.warnings if warning.code in _CODES]
    found, text = find_mistakes(task.constraint.schema), reply.text.encode()
    is_traced = b"".join(token.piece for token in reply.tokens).startswith(text)
    if is_traced and task.sampling.get("temperature") == 0:  # or sampling, not the mask, may have passed a token over
        _, warnings = assess(Document(text, 0, task.constraint.schema, list(_decisions(reply.tokens))))
        found += [warning.message for warning in warnings]
    return found


def _decisions(tokens: Sequence[Candidate]) -> Iterator[Decision]:
    start = 0
    for token in tokens:
        favourite = next((each for each in token.top[:1] if math.exp(min(each.logprob or 0, 0)) > 0.5), token)
        yield Decision(
            start, start + len(token.piece), 0.0, None if favourite.piece == token.piece else favourite.piece
        )
        start += len(token.piece)
