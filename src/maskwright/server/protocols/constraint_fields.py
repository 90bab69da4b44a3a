"""Reads a `Constraint` from any of the fields in which OpenAI, vLLM, SGLang and llama.cpp take one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, ConfigDict, Field

from maskwright.guided import Choice, Constraint, ConstraintError, Grammar, Regex
from maskwright.guided.composites import Tags
from maskwright.guided.errors import BackendUnavailable
from maskwright.runtime import GuidedOptions
from maskwright.server.errors import ApiError
from maskwright.server.protocols.structural_tags import read_structural_tag
from maskwright.server.reading import Items, StrictModel, few_fields

ANY_OBJECT = {"type": "object"}
_TAG_FIELDS = ("structures", "triggers", "format")


class Spelling(NamedTuple):
    """A field that can hold a constraint. Its value is None if it was left out."""

    param: str
    kind: Literal["json", "regex", "choice", "grammar", "tag"]
    value: Any


class NamedSchema(StrictModel):
    """OpenAI's wrapper. A schema is always enforced, so `strict` changes nothing."""

    schema_: Any = Field(alias="schema")
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(StrictModel):
    """OpenAI's field, with the bare `schema` of llama.cpp and SGLang, LMDeploy's `regex_schema`, and tags."""

    type: Literal["text", "json_object", "json_schema", "regex_schema", "structural_tag"]
    json_schema: NamedSchema | None = None
    schema_: Any = Field(None, alias="schema")
    regex_schema: str | None = None
    structures: Any = None
    triggers: Any = None
    format: Any = None

    def spellings(self) -> list[Spelling]:
        if self.type == "structural_tag":
            return [Spelling("response_format", "tag", self.model_dump(by_alias=True, exclude_unset=True))]
        wrapped = self.json_schema.schema_ if self.json_schema else None
        given = _given(
            Spelling("response_format.json_schema.schema", "json", wrapped),
            Spelling("response_format.schema", "json", self.schema_),
            Spelling("response_format.regex_schema", "regex", self.regex_schema),
            *(Spelling(f"response_format.{name}", "tag", getattr(self, name)) for name in _TAG_FIELDS),
        )
        for spelling in given:
            if not self.type.startswith(spelling.kind):
                raise ApiError(f"{spelling.param} does not go with the type {self.type!r}", spelling.param)
        if given or self.type == "text":
            return given
        if self.type == "json_object":
            return [Spelling("response_format", "json", ANY_OBJECT)]
        raise ApiError(f"the type {self.type!r} needs response_format.{self.type}", f"response_format.{self.type}")


class StructuredOutputs(StrictModel):
    """vLLM's field."""

    json_: Any = Field(None, alias="json")
    json_object: Literal[True] | None = None
    regex: str | None = None
    choice: Items[str] | None = None
    grammar: str | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    whitespace_pattern: str | None = None
    structural_tag: Any = None

    def spellings(self) -> list[Spelling]:
        given = _given(
            Spelling("structured_outputs.json", "json", self.json_),
            Spelling("structured_outputs.json_object", "json", self.json_object and ANY_OBJECT),
            Spelling("structured_outputs.regex", "regex", self.regex),
            Spelling("structured_outputs.choice", "choice", self.choice),
            Spelling("structured_outputs.grammar", "grammar", self.grammar),
            Spelling("structured_outputs.structural_tag", "tag", self.structural_tag),
        )
        if not given and not self.options().given():  # options alone may be meant for response_format or tools
            message = "structured_outputs needs one of json, json_object, regex, choice, grammar and structural_tag"
            raise ApiError(message, "structured_outputs", "invalid_constraint")
        return given

    def options(self) -> GuidedOptions:
        return GuidedOptions(
            whitespace="spaced" if self.disable_any_whitespace else None,
            whitespace_pattern=self.whitespace_pattern,
            extra_keys=False if self.disable_additional_properties else None,
        )


class ConstraintFields(StrictModel):
    """The top-level fields of a body that say what the reply must fit, and how."""

    model_config = ConfigDict(extra="allow")

    structured_outputs: StructuredOutputs | None = None
    guided_json: Any = None
    guided_regex: str | None = None
    guided_choice: Items[str] | None = None
    guided_grammar: str | None = None
    json_schema: Any = None  # llama.cpp, SGLang
    grammar: str | None = None  # llama.cpp
    regex: str | None = None  # SGLang
    ebnf: str | None = None  # SGLang
    structural_tag: Any = None  # SGLang, vLLM
    guided_whitespace_pattern: str | None = None
    guided_decoding_backend: str | None = None
    guided_options: Annotated[GuidedOptions, BeforeValidator(few_fields)] = GuidedOptions()

    def options(self, defaults: GuidedOptions) -> GuidedOptions:
        """The request's options, over the server's `defaults`."""
        try:
            implied = GuidedOptions.of_backend(self.guided_decoding_backend or "").given()
        except BackendUnavailable as error:
            raise ApiError(str(error), "guided_decoding_backend") from None
        implied |= GuidedOptions(whitespace_pattern=self.guided_whitespace_pattern).given()
        implied |= self.structured_outputs.options().given() if self.structured_outputs else {}
        options = GuidedOptions(**implied | self.guided_options.given())
        if options.whitespace not in (None, "auto") and options.whitespace_pattern is not None:
            message = f"a whitespace pattern and the whitespace {options.whitespace!r} conflict: send only one"
            raise ApiError(message, "guided_options.whitespace", "conflicting_constraints")
        return options.over(defaults)

    def constraint(self, options: GuidedOptions) -> tuple[str, Constraint | Tags | None]:
        """The field that holds the constraint, and the constraint. It may be given twice if both are the same."""
        build: dict[str, Callable[[Any], Constraint]]
        build = {"json": options.json_schema, "regex": Regex, "choice": Choice, "grammar": Grammar}
        found: dict[str, tuple[str, Constraint | Tags]] = {}
        for param, kind, value in self._spellings():
            try:
                constraint = read_structural_tag(value, param, options) if kind == "tag" else build[kind](value)
                found.setdefault(constraint.key, (param, constraint))
            except ConstraintError as error:
                raise ApiError.bad_constraint(error, param) from None
        if len(found) > 1:
            params = [param for param, _ in found.values()]
            message = f"{' and '.join(params)} are different constraints: send only one"
            raise ApiError(message, params[1], "conflicting_constraints")
        return next(iter(found.values()), ("", None))

    def _format_spellings(self) -> Iterable[Spelling]:
        """Those of the protocol's own field, such as `response_format`."""
        return ()

    def _spellings(self) -> Iterator[Spelling]:
        yield from self._format_spellings()
        if self.structured_outputs is not None:
            yield from self.structured_outputs.spellings()
        yield from _given(
            Spelling("guided_json", "json", self.guided_json),
            Spelling("guided_regex", "regex", self.guided_regex),
            Spelling("guided_choice", "choice", self.guided_choice),
            Spelling("guided_grammar", "grammar", self.guided_grammar),
            Spelling("json_schema", "json", self.json_schema),
            Spelling("grammar", "grammar", self.grammar),
            Spelling("regex", "regex", self.regex),
            Spelling("ebnf", "grammar", self.ebnf),
            Spelling("structural_tag", "tag", self.structural_tag),
        )


def _given(*spellings: Spelling) -> list[Spelling]:
    return [spelling for spelling in spellings if spelling.value is not None]
