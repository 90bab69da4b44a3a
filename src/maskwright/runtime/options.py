"""How a constraint is applied."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from maskwright.engine import OnLength
from maskwright.guided.backends import suffix_options
from maskwright.guided.constraints import JsonSchema, KeyOrder, Whitespace


class GuidedOptions(BaseModel):
    """`guided_options`. None means left out, so that what was asked for can be told from a default."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)

    whitespace: Whitespace | None = None
    whitespace_pattern: str | None = None
    key_order: KeyOrder | None = None
    extra_keys: bool | None = None
    on_length: OnLength | None = None
    force_tokens: bool | None = None
    hint: bool | Literal["auto"] | None = None
    probabilities: bool | None = None
    grounded: bool | Literal["auto"] | None = None
    fields: bool | None = None

    @classmethod
    def of_backend(cls, name: str) -> "GuidedOptions":
        """The options that a backend name's suffixes stand for. Raises `BackendUnavailable` for an unknown one."""
        return cls.model_validate(suffix_options(name))

    def over(self, defaults: "GuidedOptions") -> "GuidedOptions":
        """These options, with those left out taken from `defaults`. Those do not count as asked for."""
        return GuidedOptions.model_construct(set(self.asked()), **defaults.given() | self.given())

    def asked(self) -> dict[str, Any]:
        """The options that the request set, which the backend must support. It may ignore the server's defaults."""
        return self.model_dump(exclude_unset=True, exclude_none=True)

    def given(self, *names: str) -> dict[str, Any]:
        """The options that were not left out; if `names` are given, only among those."""
        return self.model_dump(include=set(names) or None, exclude_none=True)

    def json_schema(self, schema: Any, auto_order: KeyOrder = "auto") -> JsonSchema:
        """`schema` as a constraint, with these whitespace and key options. `auto_order` is what `"auto"` stands for."""
        given = self.given("whitespace", "key_order", "extra_keys")
        layout = {name: value for name, value in given.items() if value != "auto"}
        asked = {name: layout[name] for name in layout.keys() & self.asked()}
        if self.whitespace_pattern is not None and "whitespace" not in asked:
            asked["whitespace_pattern"] = self.whitespace_pattern
        return JsonSchema(schema, **asked).with_defaults(**{"key_order": auto_order} | layout)
