"""Reads from a prompt's wording whether the reply's values should come from the prompt: `grounded="auto"`.

No probability tells a guess from a value that the model was asked to make up, so the wording must. It knows English.
"""

import re

from maskwright.engine.revision.plan import Grounded
from maskwright.runtime.task import Chat, Task
from maskwright.templates.messages import normalize

_MATERIAL = r"(?:text|passage|document|context|message|input|request|article|e-?mail|transcript|note|review|sentence)s?"
_ASKS_TO_EXTRACT = re.compile(
    rf"""\bextract(?:s|ing|ion)?\b
    | \b(?:pull|pick)\ out\b
    | \b(?:only|solely)\b[^.\n]{{0,40}}\b(?:{_MATERIAL}|mentioned|stated|given|provided|present)\b
    | \b(?:mentioned|stated|named|appears?|found)\ in\ (?:the|this)\b
    | \b(?:not|never|don't)\ (?:make\ (?:\w+\ )?up|invent|guess|fabricate|hallucinate)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_FOR_MORE = re.compile(
    r"""[?\uff1f\u061f]
    | \b(?:invent|imagine|generate|create|write|compose|draft|make|come\ up|suggest|recommend|propose|plan|design
        |tell|give|provide|describe|explain|answer|know|guess|estimate|infer|calculate|compute|convert|translate
        |summari[sz]e|classify|categori[sz]e|label|rate|score|judge|analy[sz]e|what|who|how|why|about
        |example|sample|random|fictional)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_INSTRUCTION_CHARS = 400  # at each end of a long message; what lies between is taken for its material


def grounding_of(task: Task) -> Grounded:
    options = task.options
    if isinstance(task.prompt, Chat) and task.prompt.images:
        return "never"  # a value that is read from an image is not in the text
    if isinstance(options.grounded, bool):
        return "always" if options.grounded else "never"
    if not isinstance(task.prompt, Chat) or task.tools is not None or isinstance(options.hint, bool):
        return "never"
    messages = normalize(task.prompt.messages)
    texts = [message["content"] for message in messages if message["role"] == "system"] + [messages[-1]["content"]]
    ends = [end for text in texts for end in (text[:_INSTRUCTION_CHARS], text[-_INSTRUCTION_CHARS:])]
    if any(map(_ASKS_TO_EXTRACT.search, ends)):
        return "always"
    return "never" if any(map(_ASKS_FOR_MORE.search, ends)) else "once_copied"
