"""Fields of other servers that would change the reply. Dropping one in silence would give a wrong answer."""

from collections.abc import Mapping
from typing import Any

from maskwright.server.errors import ApiError

_HARMLESS_VALUES: dict[str, tuple[object, ...]] = {
    # OpenAI
    "tools": ([],),  # this field, the next and `documents` are refused only on /v1/completions
    "tool_choice": ("none", "auto", "required"),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "best_of": (1,),
    "echo": (False,),  # refused only in a chat
    "suffix": ("",),
    "modalities": (["text"],),
    "audio": (),
    "reasoning": ({},),
    "web_search_options": (),
    # vLLM
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "prompt_logprobs": (),
    "logprob_token_ids": ([],),
    "add_special_tokens": (False,),  # refused only beside a chat template, which writes them
    "prompt_embeds": (),
    "truncate_prompt_tokens": (),
    "allowed_token_ids": (),
    "bad_words": ([],),
    "logits_processors": ([],),
    "vllm_xargs": ({},),
    "documents": ([],),
    "chat_template": (),
    "return_tokens_as_token_ids": (False,),
    "spaces_between_special_tokens": (True,),
    "repetition_detection": (),
    # SGLang and LMDeploy
    "sampling_params": ({},),
    "max_new_tokens": (),
    "min_new_tokens": (0,),
    "stop_regex": ([],),
    "no_stop_trim": (False,),
    "custom_logit_processor": (),
    "lora_path": (),
    "separate_reasoning": (True,),
    "enable_thinking": (),
    # llama.cpp and Ollama
    "n_predict": (-1,),
    "repeat_penalty": (1,),
    "typical_p": (1,),
    "mirostat": (0,),
    "dry_multiplier": (0,),
    "xtc_probability": (0,),
    "grammar_lazy": (False,),
    "grammar_triggers": ([],),
    "reasoning_format": ("auto", "deepseek"),
    "think": (),
    "format": ("",),
    # An argument of the OpenAI SDK, which is sent as a field by mistake with a constraint inside.
    "extra_body": ({},),
}

_HARMLESS_IN_POOLING: dict[str, tuple[object, ...]] = {
    # vLLM
    "add_special_tokens": (True,),
    "truncation_side": ("right",),
    "max_tokens_per_query": (0,),
    "normalize": (),
    "use_activation": (True,),
    "embed_dtype": ("float32",),
    "endianness": ("native", "little"),
    "instruction": ("",),
    # Cohere
    "rank_fields": ([], ["text"]),
    "max_chunks_per_doc": (1,),
}

_ADVICE = {
    "tools": "send messages to /v1/chat/completions",
    "echo": "send a prompt to /v1/completions",
    "prompt_logprobs": "use echo and logprobs on /v1/completions",
    "functions": "use tools",
    "function_call": "use tool_choice",
    "sampling_params": "put its fields at the top level of the body",
    "max_new_tokens": "use max_tokens",
    "min_new_tokens": "use min_tokens",
    "no_stop_trim": "use include_stop_str_in_output",
    "enable_thinking": "put it in chat_template_kwargs",
    "reasoning": "use reasoning_effort",
    "think": "use reasoning_effort",
    "grammar_lazy": "use structural_tag",
    "suffix": "write the model's fill-in-the-middle tokens in the prompt",
    "chat_template": "start the server with --chat-template",
    "logprob_token_ids": "use top_logprobs, or guided_options.probabilities with a choice",
    "add_special_tokens": "the chat template decides on them, and a prompt gets one BOS if the tokenizer uses one",
    "lora_path": "name the adapter in model",
    "n_predict": "use max_tokens",
    "repeat_penalty": "use repetition_penalty",
    "format": "use response_format",
    "extra_body": "put its fields at the top level of the body",
}


def refuse_unsupported(unknown: Mapping[str, Any]) -> None:
    """Looks through the fields that a body does not declare. A misspelt constraint is refused too."""
    for name, value in sorted(unknown.items(), key=lambda field: field[0] != "tools"):
        is_constraint = name.startswith(("guided_", "structured_output", "response_format"))
        if is_constraint or (name in _HARMLESS_VALUES and value not in _HARMLESS_VALUES[name]):
            raise ApiError.unsupported(name, _ADVICE.get(name, ""))


def refuse_unsupported_in_pooling(unknown: Mapping[str, Any]) -> None:
    for name, harmless in _HARMLESS_IN_POOLING.items():
        if name in unknown and unknown[name] not in harmless:
            raise ApiError.unsupported(name)
