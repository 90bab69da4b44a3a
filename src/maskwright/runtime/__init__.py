"""The one way from a request to its reply, for the server, the library, the commands and the doctor.

`Runtime.start` takes `Task`s and gives a `Generation`, which yields `Delta`s. Importing it loads no torch.
"""

from maskwright.runtime.delta import Delta, Finish, Token, ToolCall, Usage
from maskwright.runtime.generation import Generation
from maskwright.runtime.options import GuidedOptions
from maskwright.runtime.runtime import Runtime
from maskwright.runtime.task import Chat, Reasoning, Task, Text
from maskwright.templates.tools import Tool, Tools

__all__ = [
    "Chat",
    "Delta",
    "Finish",
    "Generation",
    "GuidedOptions",
    "Reasoning",
    "Runtime",
    "Task",
    "Text",
    "Token",
    "Tool",
    "ToolCall",
    "Tools",
    "Usage",
]
