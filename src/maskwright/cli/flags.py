"""The flags that commands share, in vLLM's spellings, and the loading of the model that they describe."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from typer import Option

from maskwright.cli.errors import CommandError
from maskwright.cli.files import read_template
from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.guided import backend_name
from maskwright.images.settings import ImageSettings
from maskwright.reporting import first_line
from maskwright.runtime import GuidedOptions, Runtime
from maskwright.templates import PromptError

T = TypeVar("T")

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL_HELP = "A Hugging Face model id, a folder, a GGUF file, or REPO:QUANT for one on the hub."


def flag(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def switch(panel: str, text: str, name: str) -> Any:
    """A flag with no value and no `--no-` twin."""
    return flag(panel, text, None, name)


Options = Annotated[str, flag("Constraint", """Such as '{"whitespace": "compact"}'.""", "JSON")]


@dataclass(frozen=True)
class ModelFlags:
    """The flags of every command that runs a model. Those named as a field of `EngineConfig` set it."""

    model: Annotated[str | None, flag("Model", f"{MODEL_HELP} By default {DEFAULT_MODEL}.")] = None
    revision: Annotated[str | None, flag("Model", "A branch, tag or commit of the model.")] = None
    trust_remote_code: Annotated[
        bool, switch("Model", "Run code that comes with the model.", "--trust-remote-code")
    ] = False
    dtype: Annotated[str, flag("Model", "auto, float32, float16 or bfloat16.")] = "auto"
    quantization: Annotated[str | None, flag("Model", "int4 or int8: smaller weights, on a CPU.", "NAME")] = None
    device: Annotated[str, flag("Model", "auto, cpu, cuda or cuda:N.")] = "auto"
    max_model_len: Annotated[str, flag("Model", "Tokens of prompt and reply together.", "SIZE")] = "auto"
    chat_template: Annotated[
        str | None, flag("Model", "A Jinja file or text, in place of the model's own.", "TEMPLATE")
    ] = None

    limit_mm_per_prompt: Annotated[str, flag("Images", """By default '{"image": 8}'.""", "JSON")] = "{}"
    max_image_pixels: Annotated[int, flag("Images", "Width times height.")] = ImageSettings.max_image_pixels
    allowed_media_domains: Annotated[
        list[str] | None, flag("Images", "Hosts to fetch images from. By default, only data: URLs.", "HOST...")
    ] = None
    mm_processor_kwargs: Annotated[str, flag("Images", "Options of the model's image processor.", "JSON")] = "{}"

    guided_decoding_backend: Annotated[
        str | None, flag("Constraint", "The backend that compiles constraints. By default native.", "NAME")
    ] = None
    guided_options: Options = "{}"
    guide_cache_bytes: Annotated[str, flag("Constraint", "Memory for compiled constraints.", "SIZE")] = "256M"
    cache_dir: Annotated[Path | None, flag("Constraint", "A folder that keeps what is slow to compile.", "DIR")] = None
    compile_timeout: Annotated[
        float | None, flag("Constraint", "The limit for another library's compile.", "SECONDS")
    ] = None

    max_num_seqs: Annotated[
        int | None, flag("Engine", "Sequences that run at once. By default 64, or 256 on CUDA.", "N")
    ] = None
    max_num_batched_tokens: Annotated[str, flag("Engine", "Tokens in one forward pass.", "SIZE")] = "auto"
    kv_cache_memory_bytes: Annotated[str, flag("Engine", "Memory for the KV cache.", "SIZE")] = "auto"
    gpu_memory_utilization: Annotated[float, flag("Engine", "The share of the GPU's memory to use.")] = (
        EngineConfig.gpu_memory_utilization
    )
    tensor_parallel_size: Annotated[
        int, flag("Engine", "Processes that share the model's weights.", "N", "--tensor-parallel-size", "-tp")
    ] = 1
    threads: Annotated[int | None, flag("Engine", "The most CPU threads. By default, the usable cores.", "N")] = None
    block_size: Annotated[int, flag("Engine", "Tokens in a page of the KV cache.")] = EngineConfig.block_size
    seed: Annotated[int | None, flag("Engine", "Seeds the requests that bring no seed.")] = None
    enable_prefix_caching: Annotated[bool, flag("Engine", "Reuse the KV cache of shared prompt prefixes.")] = True
    prefix_cache_tokens: Annotated[
        int | None, flag("Engine", "The most tokens that stay cached while no request uses them.", "N")
    ] = None
    drafts: Annotated[bool, flag("Engine", "Speculative decoding by prompt lookup.")] = True
    async_scheduling: Annotated[
        bool | None, flag("Engine", "Schedule a large batch while the device works. By default on CUDA.")
    ] = None
    enforce_eager: Annotated[bool, switch("Engine", "Use no CUDA graphs.", "--enforce-eager")] = False
    skip_self_check: Annotated[
        bool, switch("Engine", "Do not compare the engine with plain transformers at start-up.", "--skip-self-check")
    ] = False

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_MODEL

    @property
    def template_file(self) -> Path | None:
        """None if there is no `--chat-template`, or if it is the template itself."""
        template = self.chat_template
        return None if template is None or re.search(r"\{[{%]", template) else Path(template)

    def refuse_engine_settings(self, but: Collection[str]) -> None:
        """With `--url` they have no effect, though they would seem to configure that server."""
        for each in fields(ModelFlags):
            if each.name not in but and getattr(self, each.name) != each.default:
                name = each.name.replace("_", "-")
                raise CommandError(f"--{name} sets up Maskwright's own engine, so it does not go with --url")

    def options(self) -> GuidedOptions:
        """`--guided-options`, with what the backend's suffixes stand for."""
        given = read_options(self.guided_options).given()
        try:
            implied = GuidedOptions.of_backend(self.guided_decoding_backend or "").given()
        except ValueError as error:
            raise CommandError(str(error)) from None
        for name, value in implied.items():
            if given.setdefault(name, value) != value:
                raise CommandError(f"--guided-options sets {name} to {given[name]!r}, and another flag to {value!r}")
        return GuidedOptions(**given)

    def config(self) -> EngineConfig:
        model = self.model_name
        if model.startswith(("/", ".", "~")):
            model = os.path.expanduser(model)
            if not _is_checkpoint(Path(model)):
                problem = "it is not a folder with a config.json, nor a GGUF file"
                raise CommandError(f"cannot load the model {self.model_name}: {problem}")
        settings = {
            field.name: getattr(self, field.name) for field in fields(EngineConfig) if hasattr(self, field.name)
        }
        for name in ("max_model_len", "max_num_batched_tokens", "kv_cache_memory_bytes"):
            settings[name] = read_size(f"--{name.replace('_', '-')}", settings[name])
        if self.max_num_seqs is None:
            del settings["max_num_seqs"]
        try:
            return EngineConfig(**{**settings, "model": model, "lora_modules": self.adapters()})
        except InvalidParameter as error:
            raise bad_flag(error) from None

    def adapters(self) -> dict[str, str]:
        """The LoRA adapters' paths, by name."""
        return {}

    def images(self) -> ImageSettings:
        limits = read_json_flag("--limit-mm-per-prompt", dict[str, int], self.limit_mm_per_prompt)
        options = read_json_flag("--mm-processor-kwargs", dict[str, Any], self.mm_processor_kwargs)
        try:
            return ImageSettings(limits, self.max_image_pixels, self.allowed_media_domains or (), options)
        except InvalidParameter as error:
            raise bad_flag(error) from None

    def settings(self) -> dict[str, Any]:
        """The keywords of `Runtime.load`."""
        template = self.chat_template if self.template_file is None else read_template(self.template_file)
        if self.compile_timeout is not None and not 0 < self.compile_timeout < 1e6:
            raise CommandError(f"--compile-timeout takes seconds above 0, not {self.compile_timeout}")
        try:
            backend = backend_name(self.guided_decoding_backend or "native")
        except ValueError as error:
            raise CommandError(str(error)) from None
        settings = {
            "chat_template": template,
            "backend": backend,
            "guide_cache_bytes": read_size("--guide-cache-bytes", self.guide_cache_bytes),
            "cache_dir": self.cache_dir,
            "compile_timeout": self.compile_timeout,
            "images": self.images(),
        }
        return {name: value for name, value in settings.items() if value is not None}

    def load(self, is_apart: bool = False) -> Runtime:
        """With `is_apart`, the engine gets a process of its own."""
        config, settings = self.config(), self.settings()
        try:
            return Runtime.load(config, is_apart=is_apart, **settings)
        except InvalidParameter as error:
            raise bad_flag(error) from None
        except PromptError as error:
            raise CommandError(f"{self.template_file}: {error}" if self.template_file else str(error)) from None
        except Exception as error:
            raise CommandError(f"cannot load the model {self.model_name}: {first_line(error)}", status=1) from None


def _is_checkpoint(path: Path) -> bool:
    """Whether the loader may find a model at `path`. It is quick, so a slip need not wait for torch's import."""
    is_gguf = path.is_file() and path.suffix.lower() == ".gguf"
    return is_gguf or (path / "config.json").is_file()


def with_model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the command's parameter `flags`, a `ModelFlags`, by its fields, so that Typer makes them options."""
    kind = signature(command).parameters["flags"].annotation
    own = [each for each in signature(command).parameters.values() if each.name != "flags"]
    shared = signature(kind).parameters

    @wraps(command)
    def run(**values: Any) -> None:
        command(flags=kind(**{name: values.pop(name) for name in shared}), **values)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*own, *shared.values())]
    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def read_size(name: str, text: str) -> int | None:
    """A count as vLLM reads it: `1k` is 1,000, `1K` is 1,024, and `auto` or -1 leaves it to the engine."""
    if text in ("auto", "-1"):
        return None
    match = re.fullmatch(r"([0-9]{1,18}|[0-9]{1,9}\.[0-9]+(?=.))([kKmMgG]?)", text)
    if match is None:
        raise CommandError(f"{name} takes a number such as 4096, 4K or 2G, or auto; not {text!r}")
    number, unit = match.groups()
    return round(float(number) * (1024 if unit.isupper() else 1000) ** ["", "k", "m", "g"].index(unit.lower()))


def read_options(text: str) -> GuidedOptions:
    return read_json_flag("--guided-options", GuidedOptions, text)


def read_json_flag(name: str, kind: type[T], text: str) -> T:
    try:
        return pydantic.TypeAdapter(kind).validate_json(text)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise CommandError(": ".join([name, *map(str, fault["loc"]), fault["msg"]])) from None


def bad_flag(error: InvalidParameter) -> CommandError:
    """Rewrites the field name that starts the engine's message as the flag that the user typed."""
    message = str(error)
    if error.param.isidentifier() and message.startswith(error.param):
        message = f"--{error.param.replace('_', '-')}{message.removeprefix(error.param)}"
    return CommandError(message)
