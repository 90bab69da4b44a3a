"""How to load a model, and how much memory and work the engine may use."""

from dataclasses import dataclass

from maskwright.engine.checks import check_integer, check_number, check_option

DTYPES = {
    "auto": "auto",
    **dict.fromkeys(("float32", "float", "fp32"), "float32"),
    **dict.fromkeys(("float16", "half", "fp16"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
}
"""Each accepted spelling, and torch's name for it."""


@dataclass(frozen=True)
class EngineConfig:
    """The engine's settings. A bad one raises `InvalidParameter`."""

    model: str = ""
    """A Hugging Face model id or a folder. Only `load_model` reads it."""
    revision: str | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    """`auto` is the checkpoint's on CUDA, and on a CPU what the processor runs fast."""
    quantization: str | None = None
    """`int8` for smaller and faster weights on a CPU, at some cost in accuracy."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for CUDA where there is one."""
    tensor_parallel_size: int = 1
    """Processes that each hold a part of every layer; on CUDA, one for each GPU."""
    max_model_len: int | None = None
    """Tokens of prompt and reply together. By default the model's context, cut to what the KV store holds."""
    max_num_seqs: int = 64
    """Sequences that run at once. Others wait."""
    max_num_batched_tokens: int | None = None
    """Tokens in one forward pass. By default 512 on a CPU and 8,192 on CUDA."""
    kv_cache_memory_bytes: int | None = None
    """By default at most 4 GiB on a CPU, and on CUDA what `gpu_memory_utilization` leaves."""
    gpu_memory_utilization: float = 0.9
    block_size: int = 16
    """Tokens in a page of the KV store."""
    seed: int | None = None
    """Seeds the requests that bring no seed. By default they differ from run to run."""
    enable_prefix_caching: bool = True
    """Whether sequences that start alike share their pages of the KV store."""
    drafts: bool = True
    """Whether text that a reply seems to be copying is drafted, and verified in one pass."""
    enforce_eager: bool = False
    """Turns CUDA graphs off."""
    skip_self_check: bool = False
    """Skips the comparison of the engine with plain transformers at start-up."""

    def __post_init__(self) -> None:
        check_option("dtype", self.dtype, DTYPES)
        if self.quantization is not None:
            check_option("quantization", self.quantization, ("int8",))
        check_integer("tensor_parallel_size", self.tensor_parallel_size, 1)
        check_integer("max_num_seqs", self.max_num_seqs, 1)
        check_integer("block_size", self.block_size, 1)
        check_number("gpu_memory_utilization", self.gpu_memory_utilization, 0, 1, open_low=True)
        for name, low in (("max_model_len", 2), ("max_num_batched_tokens", 1), ("kv_cache_memory_bytes", 1)):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), low)
