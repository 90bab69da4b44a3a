"""Engine settings: model loading, batch limits and KV cache size."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from maskwright.engine.checks import check_integer, check_number, check_option
from maskwright.engine.errors import InvalidParameter

DTYPES = {
    "auto": "auto",
    **dict.fromkeys(("float32", "float", "fp32"), "float32"),
    **dict.fromkeys(("float16", "half", "fp16"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
}
"""Maps each accepted dtype alias to torch's name for it."""

WEIGHT_BITS = {"int4": 4, "int8": 8}

QUANTIZATIONS = {
    **dict.fromkeys(WEIGHT_BITS),
    **{name: name for name in ("awq", "bitsandbytes", "compressed-tensors", "fp8", "gguf", "gptq", "mxfp4")},
    "awq_marlin": "awq",
    "gptq_marlin": "gptq",
}
"""Maps each accepted name to the format that the checkpoint must have. Only `WEIGHT_BITS` change what is done."""


class _UnlessOnCuda(int):
    """A default that reads as a number, yet can be told from the same number that was asked for."""


_CUDA_MAX_NUM_SEQS = 256


@dataclass(frozen=True)
class EngineConfig:
    """The engine's settings. A bad one raises `InvalidParameter`."""

    model: str = ""
    """A Hugging Face model id, a folder, a GGUF file or `REPO:QUANT`. Only `load_model` reads it."""
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    """`auto` is a 16-bit dtype on CUDA. On a CPU it is float32, or bfloat16 given AMX and a bfloat16 checkpoint."""
    quantization: str | None = None
    """`int4` or `int8` for smaller and faster weights on a CPU, at some cost in accuracy. See `QUANTIZATIONS`."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for CUDA where there is one."""
    tensor_parallel_size: int = 1
    """Number of tensor parallel ranks. Each is a process, with its own GPU on CUDA."""
    max_model_len: int | None = None
    """Maximum prompt plus output tokens. Defaults to the model's context length, capped by the KV cache size."""
    max_num_seqs: int = _UnlessOnCuda(64)
    """Maximum number of running sequences, by default 256 on CUDA. The rest wait in the queue."""
    max_num_batched_tokens: int | None = None
    """Maximum tokens per forward pass. Defaults to 512 on a CPU and 8,192 on CUDA."""
    kv_cache_memory_bytes: int | None = None
    """KV cache size. By default at most 4 GiB on a CPU (2 if quantized); on CUDA see `gpu_memory_utilization`."""
    gpu_memory_utilization: float = 0.9
    block_size: int = 16
    """Tokens per KV cache page."""
    seed: int | None = None
    """Seeds requests that have no seed of their own. If unset, their output differs from run to run."""
    enable_prefix_caching: bool = True
    """Whether sequences with a common prefix share its KV cache pages."""
    drafts: bool = True
    """Enables speculative decoding by prompt lookup."""
    enforce_eager: bool = False
    """Turns CUDA graphs off."""
    skip_self_check: bool = False
    """Skips the comparison of the engine with plain transformers at start-up."""
    lora_modules: Mapping[str, str] = field(default_factory=dict, hash=False)
    """LoRA adapters by name. Each is a PEFT folder or a Hugging Face id."""
    threads: int | None = None
    """The most CPU threads for a forward pass. Defaults to the cores that this process may use."""
    async_scheduling: bool | None = None
    """Launches each pass of a large batch before the last one's tokens are read. By default, only on CUDA."""
    prefix_cache_tokens: int | None = None
    """The most tokens that stay cached while no sequence uses them. By default, the whole KV cache."""

    @property
    def is_int8(self) -> bool:
        return self.quantization == "int8"

    def __post_init__(self) -> None:
        check_option("dtype", self.dtype, DTYPES)
        if self.quantization is not None:
            check_option("quantization", self.quantization, QUANTIZATIONS)
        if self.quantization in WEIGHT_BITS and DTYPES[self.dtype] not in ("auto", "float32"):
            raise InvalidParameter("quantization", f"quantization {self.quantization} needs the dtype auto or float32")
        check_integer("tensor_parallel_size", self.tensor_parallel_size, 1)
        check_integer("max_num_seqs", self.max_num_seqs, 1)
        check_integer("block_size", self.block_size, 1)
        if self.threads is not None:
            check_integer("threads", self.threads, 1, 1024)
        check_number("gpu_memory_utilization", self.gpu_memory_utilization, 0, 1, open_low=True)
        least = {"max_model_len": 2, "max_num_batched_tokens": 1, "kv_cache_memory_bytes": 1, "prefix_cache_tokens": 0}
        for name, low in least.items():
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), low)


def for_device(config: EngineConfig, device_type: str) -> EngineConfig:
    """`config` with the defaults of that device."""
    is_cuda = device_type == "cuda"
    if is_cuda and isinstance(config.max_num_seqs, _UnlessOnCuda):
        config = replace(config, max_num_seqs=_CUDA_MAX_NUM_SEQS)
    return replace(config, async_scheduling=True) if is_cuda and config.async_scheduling is None else config
