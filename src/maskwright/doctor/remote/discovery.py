"""Finds what a server offers by trying its routes. What it calls itself decides only the wording of a fix."""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from maskwright.doctor import advice
from maskwright.doctor.probes import ONE_TOKEN_PROMPT
from maskwright.doctor.remote.connection import Connection
from maskwright.doctor.remote.ollama import GENERATE, generate_body
from maskwright.doctor.remote.requests import TEXT

_OWNERS = {"maskwright": advice.OURS, "vllm": advice.VLLM, "llamacpp": advice.LLAMA_CPP, "fastchat": advice.FASTCHAT}
_RAW_PROMPT_TOKENS = 3
"""The most that a one-token prompt can count without a chat template: a BOS and a prefix space may join it."""
_BACKENDS = ("outlines", "lm-format-enforcer", "xgrammar", "guidance")


class Offers:
    """What the server has beside its chat route, for `model` or else the first one that it lists."""

    def __init__(self, connection: Connection, model: Any) -> None:
        self._connection = connection
        cards = _objects(connection.look_up("models", "data")) or [{}]
        self._card = next((card for card in cards if card.get("id") == model), cards[0])
        self.model = model or self._card.get("id")
        self.advice = _OWNERS.get(str(self._card.get("owned_by"))) or self._advice_by_routes()

    @cached_property
    def backends(self) -> tuple[str, ...]:
        """What a request may name in `guided_decoding_backend`. vLLM dropped all `guided_*` fields in 0.12."""
        if self.advice is advice.OURS:
            return ("native", *_BACKENDS)
        if self.advice is advice.VLLM:
            is_old = re.match(r"0\.(\d|1[01])\.", str(self._connection.look_up("../version", "version")))
            return _BACKENDS if is_old else ()
        return _BACKENDS if self.advice is advice.UNKNOWN else ()

    @cached_property
    def raw_route(self) -> str | None:
        """The route that gives the model a prompt as it is, if there is one."""
        body = {"prompt": ONE_TOKEN_PROMPT, "max_tokens": 1} | ({"model": self.model} if self.model else {})
        status, reply = self._connection.generate(TEXT, body)
        is_missing = status in (404, 405, 501)
        if not is_missing and (reply.prompt_tokens or 0) <= _RAW_PROMPT_TOKENS:
            return TEXT  # also if it failed: how the experiments fail there is evidence
        _, reply = self._connection.generate(GENERATE, generate_body(body, None))
        return GENERATE if 0 < (reply.prompt_tokens or 0) <= _RAW_PROMPT_TOKENS else None

    def context(self) -> int | None:
        """Ollama tells it only while the model is loaded."""
        length = self._card.get("max_model_len")
        if self.advice is advice.LLAMA_CPP:
            length = self._connection.look_up("../props", "default_generation_settings", "n_ctx")
        elif self.advice is advice.OLLAMA:
            loaded = _objects(self._connection.look_up("../api/ps", "models"))
            names = (self.model, f"{self.model}:latest")
            length = next((each.get("context_length") for each in loaded if each.get("name") in names), None)
        with suppress(TypeError, ValueError, OverflowError):
            return int(length) or None  # type: ignore[arg-type]
        return None

    def render(self, chat: dict[str, Any]) -> str | list[int] | None:
        """The prompt that the server makes of a chat body, as text or token ids. None if it does not tell."""
        look_up = self._connection.look_up
        render_only = {"_debug_render_only": True, "stream": False, "options": {"num_predict": 1}}
        prompt = (
            look_up("../apply-template", "prompt", body=chat)  # llama.cpp
            or look_up("../tokenize", "tokens", body=chat)  # vLLM
            or look_up("../api/chat", "_debug_info", "rendered_template", body=chat | render_only)  # Ollama
        )
        is_ids = isinstance(prompt, list) and all(type(token) is int for token in prompt)
        return prompt if prompt and (is_ids or isinstance(prompt, str)) else None

    def _advice_by_routes(self) -> advice.Advice:
        look_up = self._connection.look_up
        if look_up("../api/ps", "models") is not None or look_up("../api/version", "version"):
            return advice.OLLAMA
        return advice.LLAMA_CPP if look_up("../props", "default_generation_settings") else advice.UNKNOWN


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
