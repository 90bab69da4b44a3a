"""Parses schema, grammar, request and config files, and reports errors with their line numbers."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from maskwright.cli import yaml_data
from maskwright.cli.errors import CommandError
from maskwright.cli.files import read_text
from maskwright.cli.terminal import complain
from maskwright.guided import ConstraintError, Grammar, JsonSchema
from maskwright.guided.compiler.schema.lint import find_mistakes
from maskwright.guided.pointers import steps_of
from maskwright.runtime import GuidedOptions

_YAML_SUFFIXES = (".yaml", ".yml")
_MISPLACED_NBSP = re.compile(r"^ *(-|[\w$-]+:)?\xa0", re.MULTILINE)


@dataclass(frozen=True)
class Document:
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_text(path))

    @property
    def is_json(self) -> bool:
        suffix = self.path.suffix.lower()
        looks_so = re.match(r"\s*([{\[]|(true|false)\s*$)", self.text) is not None
        return suffix == ".json" or (looks_so and suffix not in _YAML_SUFFIXES)

    @property
    def is_grammar(self) -> bool:
        """Lark rules look like YAML, so without a known suffix, look for a start rule or a JSON Schema keyword."""
        if self.is_json or self.path.suffix.lower() in _YAML_SUFFIXES:
            return False
        has_start = re.search(r"^\s*([?!]?start\b.*:|root\s*::=)", self.text, re.MULTILINE)
        return bool(has_start) or not re.search(r"^(\$\w+|type|properties|enum|\w+Of):", self.text, re.MULTILINE)

    def data(self) -> Any:
        """The file's JSON or YAML."""
        try:
            return json.loads(self.text, object_pairs_hook=self._object) if self.is_json else yaml_data.load(self.text)
        except json.JSONDecodeError as error:
            raise CommandError(f"{self.path}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}") from None
        except yaml.MarkedYAMLError as error:
            raise self._yaml_fault(error) from None
        except yaml.reader.ReaderError as error:
            line = self.text.count("\n", 0, error.position) + 1
            raise CommandError(f"{self.path}:{line}: YAML cannot hold this control character") from None
        except RecursionError:
            raise CommandError(f"{self.path}: it is nested too deeply") from None
        except (ValueError, OverflowError) as error:  # an integer or an escape that Python will not convert
            raise CommandError(f"{self.path}: {error}") from None

    def schema(self, options: GuidedOptions) -> JsonSchema:
        data = self.data()
        if not isinstance(data, dict | bool):
            raise self.fault("a schema is an object or a boolean")
        for mistake in find_mistakes(data):
            complain("warning", f"{self.path}: {mistake}")
        return options.json_schema(data)

    def grammar(self) -> Grammar:
        try:
            return Grammar(self.text)
        except ConstraintError as error:
            raise self.refusal(error) from None

    def fault(self, message: str, steps: Iterable[str] = ()) -> CommandError:
        """An error at the line of the value at the path `steps`, or of its nearest existing ancestor."""
        line = 1
        with suppress(yaml.YAMLError, RecursionError):  # some valid JSON is not valid YAML
            node = yaml_data.parse(self._as_yaml())
            line = node.start_mark.line + 1 if node else 1
            for step in steps:
                if step not in (children := _children(node)):
                    break
                line, node = children[step]
        return CommandError(f"{self.path}:{line}: {message}")

    def refusal(self, error: ConstraintError) -> CommandError:
        """Converts an error about this file's schema or grammar to one with the file name and line."""
        if re.fullmatch(r"\d+:\d+", error.path):
            return CommandError(f"{self.path}:{error.path}: {error.reason}")
        if not error.path:
            return CommandError(f"{self.path}: {error}")
        return self.fault(str(error), steps_of(error.path))

    def _as_yaml(self) -> str:
        """The text for the YAML parser, which tracks line numbers. JSON is valid YAML once its tabs are replaced."""
        return self.text.replace("\t", " ") if self.is_json else self.text

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Refuses a repeated key, whose first value would be silently lost."""
        if len(mapping := dict(pairs)) < len(pairs):
            yaml_data.load(self._as_yaml())  # to name the key and its line
            raise ValueError("a key is given twice")
        return mapping

    def _yaml_fault(self, error: yaml.MarkedYAMLError) -> CommandError:
        mark = error.problem_mark or error.context_mark
        place = f"{self.path}:{mark.line + 1}" if mark else self.path
        message = ", ".join(filter(None, (error.context, error.problem)))
        if found := _MISPLACED_NBSP.search(self.text):  # the parser fails on a later line, for no visible reason
            line = self.text.count("\n", 0, found.end()) + 1
            message += f"; line {line} has a no-break space where YAML needs a plain one"
        return CommandError(f"{place}: {message}")


def _children(node: yaml.Node | None) -> dict[str, tuple[int, yaml.Node]]:
    """Each key or index of `node`, with its line and its value."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): (key.start_mark.line + 1, value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return {str(index): (item.start_mark.line + 1, item) for index, item in enumerate(node.value)}
    return {}
