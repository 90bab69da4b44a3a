"""What the server, the library and the command line share: from a task to a checked reply.

The names here import no torch. `Runtime` is in `runtime.runtime`.
"""

from maskwright.runtime.options import GuidedOptions
from maskwright.runtime.parts import Parts, ToolCall
from maskwright.runtime.prepared import PreparedTask
from maskwright.runtime.task import Chat, Reasoning, Task, Text
from maskwright.templates.tools import Tool, Tools

__all__ = ["Chat", "GuidedOptions", "Parts", "PreparedTask", "Reasoning", "Task", "Text", "Tool", "ToolCall", "Tools"]
