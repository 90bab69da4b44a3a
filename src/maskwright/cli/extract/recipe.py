"""What the model is asked about each text."""

import json
from dataclasses import dataclass
from typing import Any

from maskwright.guided import JsonSchema
from maskwright.runtime.hint import with_skeleton
from maskwright.templates.messages import Message

DEFAULT_PROMPT = "Extract the data from the user's text as JSON. Use only what the text says."


@dataclass(frozen=True)
class Recipe:
    schema: JsonSchema
    prompt: str
    max_tokens: int | None
    context: int | None
    extra_body: dict[str, Any]

    @property
    def identity(self) -> str:
        return json.dumps([self.schema.schema, self.prompt, self.max_tokens, self.context, self.extra_body])

    def messages(self, text: str, image_url: str | None = None) -> list[Message]:
        """They describe the fields, since other servers do not show the model the schema."""
        if image_url is None:
            return self._hinted({"role": "system", "content": self.prompt}, {"role": "user", "content": text})
        [message] = self._hinted({"role": "user", "content": self.prompt})
        parts = [{"type": "image_url", "image_url": {"url": image_url}}, {"type": "text", "text": message["content"]}]
        return [{**message, "content": parts}]

    @property
    def response_format(self) -> dict[str, Any]:
        return {"type": "json_schema", "json_schema": {"name": "record", "schema": self.schema.schema}}

    def _hinted(self, *messages: Message) -> list[Message]:
        return with_skeleton(messages, self.schema) or list(messages)
