"""What a request asks the reviser to do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from maskwright.engine.revision.source import Source
from maskwright.guided.outline import Outline

Grounded = Literal["always", "once_copied", "never"]
"""`once_copied`: only keys are taken back, and only after the reply has copied a string from the prompt."""


@dataclass(frozen=True)
class RevisionPlan:
    """Where a request's reply holds JSON, and which edits it gets."""

    outlines: Mapping[bytes, Outline]
    """Each JSON document's schema, by the text that comes before it: empty if it is the whole reply."""
    source: Source
    joins_openers: bool = False
    grounded: Grounded = "never"

    @cached_property
    def heads(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, self.outlines)) if self.outlines else b"(?!)")

    @cached_property
    def longest_head(self) -> int:
        return max(map(len, self.outlines), default=1)
