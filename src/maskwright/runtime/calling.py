"""Combines a task's tools and its constraint into the one constraint that the guide enforces."""

from dataclasses import replace
from typing import Any, NamedTuple

from maskwright.engine import InvalidParameter, Request
from maskwright.guided import Grammar, JsonSchema
from maskwright.guided.calls.syntax import CallSyntax
from maskwright.guided.composites import AnyConstraint, Calls, Composite, Tags, ToolError, naming_tool
from maskwright.guided.constraints import KeyOrder
from maskwright.guided.outline import Outline
from maskwright.runtime.task import Task
from maskwright.templates.turn import Turn

MAX_PARALLEL_CALLS = 32
"""A small model that is free to call again may never stop."""


class InvalidTool(InvalidParameter):
    """A tool whose parameters cannot be enforced."""

    code = "invalid_constraint"

    def __init__(self, cause: ToolError) -> None:
        super().__init__("tools", f"tools: {cause}")
        self.faults = cause.faults


class Target(NamedTuple):
    """What a guide must enforce."""

    constraint: AnyConstraint | None
    tool: str | None = None
    """Set if the whole text is this tool's arguments, which any backend can enforce."""


def call_syntax(turn: Turn, request: Request) -> CallSyntax:
    """The model's format, less the content's header if the prompt is past that."""
    return turn.calls if request.thinking and request.thinking.header else turn.calls._replace(header="")


def leave_frame_to_guide(request: Request) -> Request:
    """Where a reply may be calls, the guide writes the content's header and finds its end, in place of the engine."""
    return replace(request, end_of_turn=None, thinking=request.thinking and replace(request.thinking, header=()))


def target_of(task: Task, syntax: CallSyntax, backend: str) -> Target:
    """Raises `InvalidParameter` for what `backend` cannot do, and `ToolError`."""
    tools, answer = task.tools, task.constraint
    if isinstance(answer, Tags) and backend != "native":
        raise InvalidParameter("guided_decoding_backend", f"{backend} cannot enforce a structural_tag: use native")
    if tools is None:
        return Target(answer)
    schemas: dict[str, JsonSchema] = {}
    for tool in tools.callable:
        with naming_tool(tool.name):
            schemas[tool.name] = task.options.json_schema(tool.schema, auto_order=_argument_order(tool.schema))
    texts = {tool.name: tool.text for tool in tools.callable if tool.text}
    if backend != "native":
        if texts:
            raise InvalidParameter("tools", f"{backend} cannot enforce the grammar of a custom tool: use native")
        if not tools.must_call or len(schemas) > 1:
            message = f"{backend} can only enforce a call of one tool: name it in tool_choice, or use native"
            raise InvalidParameter("tool_choice", message)
        [(name, schema)] = schemas.items()
        return Target(schema, name)
    if tools.must_call:
        answer = None  # the constraint is for content, and a required call has none
    if isinstance(answer, Grammar | Composite):
        raise InvalidParameter("tools", "tools can stand beside a schema, a regex or a choice, but no other constraint")
    most = MAX_PARALLEL_CALLS if tools.parallel and tools.named is None else 1
    return Target(Calls(syntax, schemas, most, tools.must_call, answer, texts))


def without_faulty_tools(task: Task, error: InvalidTool) -> Task:
    """Leaves out the tools that `error` names. Raises it if the task demands one of those."""
    assert task.tools is not None
    kept = [tool for tool in task.tools.offered if tool.name not in error.faults]
    if not error.faults or task.tools.named in error.faults or (task.tools.must_call and not kept):
        raise error
    tools = replace(task.tools, offered=kept) if kept else None
    return replace(task, tools=tools, left_out={**task.left_out, **error.faults})


def _argument_order(parameters: Any) -> KeyOrder:
    """Any order, unless the required arguments are constants. Then jump-forward can write them without the model."""
    outline = Outline(parameters)
    return "auto" if outline.required and all(outline.child(key).all("const") for key in outline.required) else "any"
