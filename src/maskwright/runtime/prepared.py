"""A task on its way through the engine, and the review of what comes back."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace

from maskwright.engine import GenerationError, Output, ReplyWarning, Request
from maskwright.guided.backends.judge import judge
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.protocol import Guide
from maskwright.guided.validation import InvalidText, Unchecked, check
from maskwright.runtime.choice_scorer import ChoiceScorer
from maskwright.runtime.output_parser import OutputParser

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedTask:
    """A task whose prompt is rendered and whose guide is ready or compiling."""

    unguided: Request
    splitter: Callable[[], OutputParser]
    """Makes what takes one choice's outputs apart."""
    constraint: AnyConstraint | None = None
    backend: str | None = None
    guide: Future[Guide] | None = None
    warnings: tuple[ReplyWarning, ...] = ()
    """What is known before the first token."""
    ballot: ChoiceScorer | None = None
    """Set if the probabilities of a choice's options were asked for."""

    def request(self) -> Request:
        """The engine's request. Waits for the guide, and raises `ConstraintError` if it was refused."""
        return replace(self.unguided, guide=self.guide.result()) if self.guide else self.unguided

    def review(self, output: Output) -> Output:
        """A whole choice, with all its warnings, or failed if it claims to fit the constraint and does not."""
        if output.error is None:
            try:
                warnings = (*self.warnings, *self._narrowings(), *output.warnings, *self._findings(output))
                return replace(output, warnings=warnings)
            except InvalidText as fault:
                message = f"the {self.backend} backend let through a text that breaks the constraint: {fault}"
                output = replace(output, finish_reason=None, error=GenerationError("failed_validation", message))
        logger.warning("a reply failed: %s", getattr(output.error, "code", None))  # the message may quote its text
        return output

    def scoring(self, output: Output) -> list[Request]:
        """What the engine must still run for a whole choice, for the ballot to count."""
        return self.ballot.requests(self.unguided, output) if self.ballot and output.error is None else []

    def _narrowings(self) -> list[ReplyWarning]:
        notes = getattr(self.guide.result(), "notes", ()) if self.guide else ()
        return [ReplyWarning("constraint_narrowed", note) for note in notes]

    def _findings(self, output: Output) -> Iterator[ReplyWarning]:
        if not output.text:
            yield ReplyWarning("empty_output", "the reply is empty")
        elif output.text.isspace():
            yield ReplyWarning("whitespace_only", "the reply holds nothing but whitespace")
        if self.constraint is not None and (output.complete or output.finish_reason == "stop"):
            try:
                (check if self.backend == "native" else judge)(self.constraint, output.text)
            except Unchecked as reason:
                yield ReplyWarning("validation_skipped", f"the final check could not run: {reason}")
