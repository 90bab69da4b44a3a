"""Tiny tokenizers whose templates have the habits of well-known model families."""

from tokenizers import AddedToken

from support.tokenizers import byte_level_tokenizer


def _chatml(calls, start="", prompt=""):
    return (
        start + "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt + "{% endif %}"
    )


def _each(call, between=""):
    joint = "{% if not loop.last %}{{ '" + between + "' }}{% endif %}"
    return "{% for c in m.tool_calls %}" + call + joint + "{% endfor %}"


_NAME, _ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
_HERMES = _each(f'<tool_call>\n{{"name": "{_NAME}", "arguments": {_ARGUMENTS}}}\n</tool_call>', r"\n")
_NO_THINKING = "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
_ONE_CALL = "{% if m.tool_calls | length > 1 %}{{ raise_exception('One call at a time') }}{% endif %}"
_SHORT_ID = "{% if c.id | length != 9 %}{{ raise_exception('An id has 9 characters') }}{% endif %}"
_MISTRAL = _each(f'{_SHORT_ID}{{"name": "{_NAME}", "arguments": {_ARGUMENTS}, "id": "{{{{ c.id }}}}"}}', ", ")
_ALTERNATE = "{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('Alternate') }}{% endif %}"
_TURNS = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"

_THINK = ["<think>", "</think>"]
_FAMILIES = {
    # The template, its added tokens, and its special ones.
    "plain": (None, [], []),
    "qwen": (_chatml(_HERMES, prompt=_NO_THINKING), [*_THINK, "<tool_call>", "</tool_call>"], []),
    "r1": ("{% for m in messages %}" + _TURNS + "<|im_start|>assistant\n<think>\n", _THINK, []),
    "magistral": (None, [], ["[THINK]", "[/THINK]"]),
    "llama": (_chatml(_ONE_CALL + _each(f'{{"name": "{_NAME}", "parameters": {_ARGUMENTS}}}')), [], []),
    "mistral": (_chatml(f"[TOOL_CALLS] [{_MISTRAL}]"), [], ["[TOOL_CALLS]"]),
    "devstral": (_chatml(_each(f"[TOOL_CALLS]{_NAME}[ARGS]{_ARGUMENTS}")), [], ["[TOOL_CALLS]", "[ARGS]"]),
    "xml": (_chatml(_each(f"<function={_NAME}>{{{{ c.function.arguments.values() | join }}}}</function>")), [], []),
    "gemma": ("{% for m in messages %}" + _ALTERNATE + _TURNS + "<|im_start|>assistant\n", [], []),
}


def family_tokenizer(family):
    template, added, special = _FAMILIES[family]
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in added])
    tokenizer.add_tokens([AddedToken(name, special=True) for name in special], special_tokens=True)
    tokenizer.chat_template = template or tokenizer.chat_template
    return tokenizer
