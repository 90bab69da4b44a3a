"""A task that is ready for the engine, and the final check of its replies."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from maskwright.engine import GenerationError, ReplyWarning, Request
from maskwright.guided.backends.judge import judge
from maskwright.guided.composites import AnyConstraint
from maskwright.guided.protocol import Guide
from maskwright.guided.validation import InvalidText, Unchecked, check
from maskwright.runtime.calling import InvalidTool
from maskwright.runtime.choice_scorer import ChoiceScorer
from maskwright.runtime.delta import Finish, ToolCall
from maskwright.runtime.documents import documents_in
from maskwright.runtime.fields import assess
from maskwright.runtime.output_parser import OutputParser


@dataclass(frozen=True)
class PreparedTask:
    """A task whose prompt is tokenized and whose guide is ready or compiling."""

    unguided: Request
    new_parser: Callable[[int], OutputParser]
    """Makes the parser for the choice with this index."""
    constraint: AnyConstraint | None = None
    backend: str | None = None
    guide: Future[Guide] | None = None
    warnings: tuple[ReplyWarning, ...] = ()
    """Those that are known before the first token."""
    scorer: ChoiceScorer | None = None
    """Set if the probabilities of a `Choice`'s options were asked for."""
    release: Callable[[], None] = lambda: None
    """Updates the guide's size in the cache, since a lazy guide grows with use. Call it when the task ends."""
    shows_fields: bool = False
    again: "Callable[[InvalidTool], PreparedTask] | None" = None
    """Prepares the task anew, without the tools for which its guide was refused."""

    @property
    def seqs_per_choice(self) -> int:
        """The choice's own sequence, and one for each option that is scored."""
        return 1 + len(self.scorer.option_tokens) if self.scorer else 1

    @property
    def num_seqs(self) -> int:
        return self.unguided.params.n * self.seqs_per_choice

    def request(self, streamed: bool = True) -> Request:
        """The engine's request. Waits for the guide, and raises `ConstraintError` if it was refused."""
        return replace(self.unguided, guide=self.guide.result() if self.guide else None, streamed=streamed)

    def validate(self, text: str, finish: Finish, calls: Sequence[ToolCall] = ()) -> Finish:
        """`finish` with its fields and warnings, or failed if `text` should fit the constraint and does not."""
        finish = replace(finish, backend=self.backend)
        if finish.error is not None:
            return finish
        try:
            warnings = (*self.warnings, *self._narrowings(), *finish.warnings, *self._check(text, finish))
        except InvalidText as fault:
            message = f"the {self.backend} backend let through a text that breaks the constraint: {fault}"
            return finish.failed(GenerationError("failed_validation", message))
        return self._with_fields(replace(finish, warnings=warnings), text, calls)

    def _with_fields(self, finish: Finish, text: str, calls: Sequence[ToolCall]) -> Finish:
        if not (self.shows_fields or any(decision.wanted for decision in finish.decisions)):
            return finish
        plan = self.unguided.json and self.unguided.json.revision
        prompt = plan.source.text if plan else ""
        documents = documents_in(text, self.constraint, calls[0].name if calls else None, finish.decisions)
        try:
            assessed = [assess(document, prompt) for document in documents]
        except ValueError:  # a text that was cut is not validated, and another library's guide may allow bad JSON
            assessed = []
        finish = replace(finish, warnings=(*finish.warnings, *(each for _, warnings in assessed for each in warnings)))
        if not self.shows_fields:
            return finish
        fields = tuple(fields for fields, _ in assessed)
        return replace(finish, fields=fields[0] if fields else {}, call_fields=fields if calls else ())

    def _narrowings(self) -> list[ReplyWarning]:
        notes = getattr(self.guide.result(), "notes", ()) if self.guide else ()
        return [ReplyWarning("constraint_narrowed", note) for note in notes]

    def _check(self, text: str, finish: Finish) -> Iterator[ReplyWarning]:
        if not text:
            yield ReplyWarning("empty_output", "the reply is empty")
        elif text.isspace():
            yield ReplyWarning("whitespace_only", "the reply holds nothing but whitespace")
        if self.constraint is not None and (finish.complete or finish.reason != "length"):
            try:
                (check if self.backend == "native" else judge)(self.constraint, text)
            except Unchecked as reason:
                yield ReplyWarning("validation_skipped", f"the final check could not run: {reason}")
