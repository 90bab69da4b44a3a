"""Tiny random models, and a mock whose logits a test writes."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from maskwright.guided import Vocabulary

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,  # at the usual 0.02, attention is too flat for a fault in it to show
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64, "head_dim": 8}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
_LATENT = {"kv_lora_rank": 24, "q_lora_rank": 16, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 12}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_n_groups": 2, "mamba_chunk_size": 16}
_ARCHITECTURES: dict[str, dict[str, Any]] = {
    "mistral": {**_GROUPED, "sliding_window": 6},
    "gemma2": {**_GROUPED, "sliding_window": 6, "attn_logit_softcapping": 0.3, "final_logit_softcapping": 2.0},
    "phimoe": {**_GROUPED, "sliding_window": 11, "num_local_experts": 2},
    "gpt_oss": {**_GROUPED, **_EXPERTS, "sliding_window": 6},
    "llama4_text": {
        **_GROUPED,
        **_EXPERTS,
        "intermediate_size_mlp": 64,
        "attention_chunk_size": 10,
        "floor_scale": 11,
        "no_rope_layer_interval": 2,
    },
    "deepseek_v3": {**_LATENT, "num_key_value_heads": 4, "intermediate_size": 64, "first_k_dense_replace": 2},
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        **_GROUPED,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 16,
    },
    "kimi_linear": {
        **_LATENT,
        "num_key_value_heads": 4,
        "intermediate_size": 64,
        "mlp_layer_types": ["dense", "dense"],
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_heads": 2,
        "linear_head_dim": 8,
    },
    "falcon_h1": {**_GROUPED, **_MAMBA2, "mamba_d_ssm": 32},
    "jamba": {**_GROUPED, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4},
    "mamba2": {"num_heads": 4, "head_dim": 16, "n_groups": 2, "state_size": 8, "chunk_size": 16},
    "gpt_bigcode": {"multi_query": True},
    "gpt2": {},
    "bloom": {},
}
RECURRENT = ["lfm2", "qwen3_5_text", "kimi_linear", "falcon_h1", "jamba", "mamba2"]
"""One architecture for each kind of state."""


def tiny_model(architecture: str = "llama", vocab_size: int = 512, **settings: Any) -> PreTrainedModel:
    """A model of a transformers `model_type`, with the same random weights at each call."""
    settings = {**_COMMON, **_ARCHITECTURES.get(architecture, _GROUPED), **settings}
    config = AutoConfig.for_model(architecture, vocab_size=vocab_size, **settings)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        for name, weight in model.named_parameters():
            if name.endswith(("A_log", "dt_bias", "dt_proj.bias")):  # so that a state lasts for tens of tokens
                weight.data.normal_(-1.5, 0.5)
    return model


Script = Callable[[list[int]], dict[int, float]]
"""Given all tokens so far, the prompt's included, the logits that are not 0.

An engine tries its model on a few random tokens when it starts, so a script must take any tokens.
"""


class MockConfig(PreTrainedConfig):
    model_type = "mock"


class MockModel(PreTrainedModel, GenerationMixin):
    """A model whose logits come from `script`, which may be replaced at any time."""

    config_class = MockConfig

    def __init__(self, vocab_size: int, script: Script = lambda tokens: {}, context: int = 1024) -> None:
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "max_position_embeddings": context}
        super().__init__(MockConfig(vocab_size=vocab_size, **sizes))
        self.script = script
        self.passes = 0
        """How often `forward` was called. An engine calls it once for each sequence in a step."""
        self.anchor = torch.nn.Parameter(torch.zeros(1))  # transformers reads the device and dtype off a weight
        self.generation_config.use_cache = False

    def get_output_embeddings(self) -> None:
        return None

    def forward(self, input_ids: torch.Tensor, logits_to_keep: int = 1, **ignored: Any) -> CausalLMOutput:
        self.passes += 1
        length = input_ids.shape[1]
        logits = torch.zeros(len(input_ids), length, self.config.vocab_size)
        for row, tokens in zip(logits, input_ids.tolist(), strict=True):
            for position in range(length - logits_to_keep, length):
                scripted = self.script(tokens[: position + 1])
                row[position, list(scripted)] = torch.tensor(list(scripted.values()), dtype=torch.float32)
        return CausalLMOutput(logits=logits)


def prefers(vocabulary: Vocabulary, *favourites: str | int) -> Script:
    """Always ranks these tokens first, in this order. Each is an id, or the text of one token."""
    ids = [vocabulary.tokens.index(token.encode()) if isinstance(token, str) else token for token in favourites]
    logits = {token: 20.0 * (len(ids) - rank) for rank, token in enumerate(ids)}
    return lambda tokens: logits


def answers(vocabulary: Vocabulary, *texts: str, unsure: Sequence[str] = ()) -> Script:
    """Answers a chat with the first of `texts` that starts with the reply so far, or else closes what is open.

    A token that overlaps one of the `unsure` parts has a probability of about a third, and any other of about 1.
    """
    pieces = [(token, piece) for token, piece in enumerate(vocabulary.tokens) if piece]
    closers = {vocabulary.tokens.index(piece): 12.0 - rank for rank, piece in enumerate((b"}", b"]", b'"', b",", b" "))}
    rivals = [vocabulary.tokens.index(piece) for piece in (b"~", b"^")]

    def script(tokens: list[int]) -> dict[int, float]:
        written = vocabulary.decode(tokens).rpartition(b"assistant\n")[2]
        goal = next((text.encode() for text in texts if text.encode().startswith(written)), written)
        fitting = {token: 20.0 * (1 + len(piece)) for token, piece in pieces if goal.startswith(written + piece)}
        if not fitting:
            return closers | {vocabulary.stop_ids[0]: 12.5}
        best = max(fitting.values())
        parts = (found for part in unsure for found in re.finditer(re.escape(part.encode()), goal))
        is_unsure = any(len(written) < part.end() and part.start() < len(written) + best / 20 - 1 for part in parts)
        return closers | fitting | dict.fromkeys(rivals if is_unsure else (), best - 0.01)

    return script


def says(vocabulary: Vocabulary, text: str) -> Script:
    """Writes `text` in the longest tokens that it may, then stops.

    It goes on from the longest start of `text` that the tokens so far end with, the prompt's included.
    """
    goal = text.encode()

    def script(tokens: list[int]) -> dict[int, float]:
        written = vocabulary.decode(tokens)
        rest = next(goal[size:] for size in range(len(goal), -1, -1) if written.endswith(goal[:size]))
        if not rest:
            return {vocabulary.stop_ids[0]: 40.0}
        pieces = enumerate(vocabulary.tokens)
        return {token: 20.0 * (1 + len(piece)) for token, piece in pieces if piece and rest.startswith(piece)}

    return script
