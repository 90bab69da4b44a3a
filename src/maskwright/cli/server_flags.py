"""The flags of the commands that answer API requests, with those that scripts for vLLM and SGLang bring.

A flag that does nothing here is taken only if that cannot change a reply, and the log says so.
"""

import json
import logging
import os
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict
from typer import Option

from maskwright.cli.config_file import apply_config
from maskwright.cli.documents import Document
from maskwright.cli.errors import CommandError
from maskwright.cli.flags import ModelFlags, flag, read_json_flag, switch
from maskwright.engine import InvalidParameter, SamplingParams
from maskwright.engine.config import DTYPES
from maskwright.engine.request import GENERATION_DEFAULTS
from maskwright.reporting import first_line
from maskwright.runtime import Runtime

if TYPE_CHECKING:
    from fastapi import FastAPI

    from maskwright.pooling.request import PoolingTask
    from maskwright.pooling.worker import PoolingWorker

logger = logging.getLogger(__name__)

_OTHERS = "From vLLM and SGLang"
_NEEDLESS = {
    "tool_call_parser": "tool calls are constrained, so they need no parser",
    "tool_strict_level": "a tool's arguments are always constrained",
    "enable_auto_tool_choice": 'tool_choice: "auto" always works',
    "guided_decoding_disable_fallback": "no backend ever falls back on another",
    "swap_space": "a preempted sequence is computed again, not swapped out",
    "disable_log_requests": "the log never holds prompts; --uvicorn-log-level warning leaves out the routes too",
    "max_loras": "any number of adapters share a batch",
    "max_cpu_loras": "every adapter stays loaded",
    "max_lora_rank": "an adapter may have any rank",
    "fully_sharded_loras": "it only tunes vLLM's speed",
}


class _StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="forbid")

    backend: str | None = None
    disable_fallback: bool = False
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    reasoning_parser: str | None = None
    reasoning_parser_plugin: str | None = None
    enable_in_reasoning: bool = False


class _LoraModule(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    path: str
    base_model_name: str | None = None


@dataclass(frozen=True)
class ServerFlags(ModelFlags):
    config_file: Annotated[
        Path | None,
        Option("--config", metavar="FILE", help="Flags as YAML; typed ones win.", is_eager=True, callback=apply_config),
    ] = None
    served_model_name: Annotated[
        list[str] | None, Option(metavar="NAME...", help="The names that requests may use, in place of the model's.")
    ] = None
    generation_config: Annotated[
        str, flag("Model", "Sampling defaults: auto (the model's), vllm (neutral), or a folder.", "SOURCE")
    ] = "auto"
    default_chat_template_kwargs: Annotated[str | None, flag("Model", "Variables for the template.", "JSON")] = None
    reasoning_parser: Annotated[
        str | None, flag("Model", "Thinking is found without it; none turns that off.", "NAME")
    ] = None
    lora_modules: Annotated[
        list[str] | None, flag("Model", "LoRA adapters. A request picks one as its model.", "NAME=PATH...")
    ] = None
    embedding_model: Annotated[str | None, flag("Model", "An embedding model, for /v1/embeddings.", "MODEL")] = None
    reranker_model: Annotated[str | None, flag("Model", "A cross-encoder, for /v1/rerank.", "MODEL")] = None

    enable_lora: Annotated[bool, switch(_OTHERS, "--lora-modules works without it too.", "--enable-lora")] = False
    structured_outputs_config: Annotated[
        list[str] | None, flag(_OTHERS, "Also dotted: --structured-outputs-config.backend NAME.", "JSON")
    ] = None
    grammar_backend: Annotated[str | None, flag(_OTHERS, "As --guided-decoding-backend.", "NAME")] = None
    guided_decoding_disable_any_whitespace: Annotated[
        bool, switch(_OTHERS, 'Sets whitespace to "spaced".', "--guided-decoding-disable-any-whitespace")
    ] = False
    guided_decoding_disable_additional_properties: Annotated[
        bool, switch(_OTHERS, "Sets extra_keys to false.", "--guided-decoding-disable-additional-properties")
    ] = False

    tool_call_parser: Annotated[str | None, Option(hidden=True)] = None
    tool_strict_level: Annotated[str | None, Option(hidden=True)] = None
    enable_auto_tool_choice: Annotated[bool, Option("--enable-auto-tool-choice", hidden=True)] = False
    guided_decoding_disable_fallback: Annotated[bool, Option("--guided-decoding-disable-fallback", hidden=True)] = False
    swap_space: Annotated[float | None, Option(hidden=True)] = None
    disable_log_requests: Annotated[bool, Option("--disable-log-requests", hidden=True)] = False
    max_loras: Annotated[int | None, Option(hidden=True)] = None
    max_cpu_loras: Annotated[int | None, Option(hidden=True)] = None
    max_lora_rank: Annotated[int | None, Option(hidden=True)] = None
    fully_sharded_loras: Annotated[bool, Option("--fully-sharded-loras", hidden=True)] = False

    @property
    def model_names(self) -> list[str]:
        return self.served_model_name or [self.model_name]

    def adapters(self) -> dict[str, str]:
        paths: dict[str, str] = {}
        for text in self.lora_modules or ():
            name, path = _lora_module(text)
            if name in paths or name in self.model_names:
                owner = "another adapter" if name in paths else "the model"
                raise CommandError(f"--lora-modules: {name} is already the name of {owner}")
            paths[name] = os.path.expanduser(path)  # a shell leaves the ~ of NAME=~/PATH
        return paths

    @property
    def pooling_models(self) -> "dict[PoolingTask, str]":
        names: dict[PoolingTask, str | None] = {"embed": self.embedding_model, "rerank": self.reranker_model}
        return {task: name for task, name in names.items() if name is not None}

    def resolved(self) -> Self:
        """The same settings, with other servers' spellings turned into ours."""
        for name, reason in _NEEDLESS.items():
            if getattr(self, name) is not getattr(ServerFlags, name):
                logger.info("--%s has no effect: %s", name.replace("_", "-"), reason)
        if self.pooling_models and find_spec("sentence_transformers") is None:
            raise CommandError("embedding and reranker models need an extra: pip install 'maskwright[embeddings]'")
        structured = self._structured_outputs()
        backend = _one("backends", self.guided_decoding_backend, self.grammar_backend, structured.backend) or "native"
        if backend == "none":
            raise CommandError("constraints are never ignored, so the backend cannot be none; leave the flag out")
        if self.guided_decoding_disable_any_whitespace or structured.disable_any_whitespace:
            backend += f"{',' if ':' in backend else ':'}disable-any-whitespace"
        if self.guided_decoding_disable_additional_properties or structured.disable_additional_properties:
            backend += f"{',' if ':' in backend else ':'}no-additional-properties"
        parser = _one("reasoning parsers", self.reasoning_parser, structured.reasoning_parser)
        if parser == "granite":
            raise CommandError(
                f"--reasoning-parser {parser} is not supported: its delimiters are not in the chat template"
            )
        return replace(self, guided_decoding_backend=backend, reasoning_parser=parser)

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if self.reasoning_parser is not None:
            settings["reasoning_parser"] = self.reasoning_parser
        if (variables := self.default_chat_template_kwargs) is not None:
            settings["chat_template_kwargs"] = read_json_flag(
                "--default-chat-template-kwargs", dict[str, Any], variables
            )
        return settings

    def load(self, is_apart: bool = False) -> Runtime:
        sampling = self._sampling_defaults()
        pooling = self._load_pooling()  # first, so that a mistake need not wait, and the KV cache is sized around them
        runtime = super().load(is_apart)
        runtime.pooling = pooling
        if sampling is not None:
            runtime.inputs.sampling_defaults = sampling
        return runtime

    def app(self, runtime: Runtime, max_queued: int | None = None, can_diagnose: bool = True) -> "FastAPI":
        from maskwright.server.app import create_app

        return create_app(runtime, self.model_names, self.options(), max_queued, can_diagnose)

    def fingerprint(self) -> str:
        """The settings that affect replies. A resumed run may change the others, which are for speed and memory."""
        config, settings = self.config(), self.settings()
        weights: list[Any] = [_absolute(config.model), config.revision, DTYPES[config.dtype], config.quantization]
        if config.lora_modules:  # only if set, so that the outputs of earlier releases resume
            weights.append({name: _absolute(path) for name, path in config.lora_modules.items()})
        if self.pooling_models:
            weights.append({task: _absolute(name) for task, name in self.pooling_models.items()})
        prompts = [settings.get(name) for name in ("chat_template", "chat_template_kwargs", "reasoning_parser")]
        if options := settings["images"].mm_processor_kwargs:
            prompts.append(options)
        decoding = [settings["backend"], self.options().given(), self._sampling_defaults(), config.seed]
        return json.dumps([weights, prompts, decoding, self.served_model_name], sort_keys=True)

    def _load_pooling(self) -> "PoolingWorker | None":
        if not self.pooling_models:
            return None
        config, models = self.config(), {}
        from maskwright.pooling.loader import load_pooling_model
        from maskwright.pooling.worker import PoolingWorker

        for task, name in self.pooling_models.items():
            try:
                models[task] = load_pooling_model(task, name, config)
            except Exception as error:
                raise CommandError(f"cannot load {name} to {task}: {first_line(error)}", status=1) from None
        return PoolingWorker(models, config.threads)

    def _structured_outputs(self) -> _StructuredOutputs:
        name = "--structured-outputs-config"
        given: dict[str, Any] = {}
        for text in self.structured_outputs_config or ():
            given |= read_json_flag(name, _StructuredOutputs, text).model_dump(exclude_unset=True)
        structured = _StructuredOutputs(**given)
        if structured.enable_in_reasoning:
            raise CommandError(
                f"{name}: enable_in_reasoning is not supported; --reasoning-parser none turns thinking off"
            )
        if structured.reasoning_parser_plugin:
            raise CommandError(f"{name}: reasoning_parser_plugin is not supported")
        return structured

    def _sampling_defaults(self) -> dict[str, Any] | None:
        """None if the model's own defaults apply."""
        if self.generation_config in ("auto", "vllm"):
            return None if self.generation_config == "auto" else {}
        file = Document.read(Path(self.generation_config) / "generation_config.json")
        if not isinstance(data := file.data(), dict):
            raise file.fault("a generation config is an object")
        if data.get("max_new_tokens") is not None:
            raise file.fault("max_new_tokens is not supported: send max_tokens with each request", ["max_new_tokens"])
        sampling = {name: data[name] for name in GENERATION_DEFAULTS if data.get(name) is not None}
        try:
            SamplingParams(**sampling)
        except InvalidParameter as error:
            raise file.fault(str(error), [error.param]) from None
        return sampling


def _lora_module(text: str) -> tuple[str, str]:
    """Reads `NAME=PATH`, or vLLM's JSON form."""
    if text.lstrip().startswith("{"):
        module = read_json_flag("--lora-modules", _LoraModule, text)
        name, path = module.name, module.path
    else:
        name, _, path = text.partition("=")
    if not (name and path):
        raise CommandError(f"--lora-modules takes NAME=PATH, not {text!r}")
    return name, path


def _absolute(source: str) -> str:
    """A Hugging Face id stays as it is."""
    return str(Path(source).resolve()) if Path(source).exists() else source


def _one(things: str, *names: str | None) -> str | None:
    given = list(dict.fromkeys(filter(None, names)))
    if len(given) > 1:
        raise CommandError(f"two {things} are named, {given[0]} and {given[1]}: give one")
    return given[0] if given else None
