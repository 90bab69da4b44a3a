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


def _pairs(pair, between=""):
    """`pair` has the key in `k`, and in `v` the value: raw if it is a string."""
    value = "{% set v = x if x is string else x | tojson %}"
    joint = "{% if not loop.last %}" + between + "{% endif %}"
    return "{% for k, x in c.function.arguments.items() %}" + value + pair + joint + "{% endfor %}"


def _turns(answer, calls, prompt, thought="", start=""):
    """A template whose assistant has a frame of its own."""
    return (
        start
        + "{% if tools %}<|im_start|>system Tools: {{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}"
        "{% if m.role != 'assistant' %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>"
        "{% else %}<|im_start|>assistant"
        "{% if m.reasoning_content %}" + thought.replace("@", "{{ m.reasoning_content }}") + "{% endif %}"
        "{% if m.tool_calls %}" + calls + "{% else %}" + answer.replace("@", "{{ m.content }}") + "{% endif %}"
        "{% endif %}{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant" + prompt + "{% endif %}"
    )


_PYTHON = "{{ x if x is not iterable else v }}"
_CODER = _each(
    f"<tool_call>\n<function={_NAME}>\n"
    + _pairs(f"<parameter={{{{ k }}}}>\n{_PYTHON}\n</parameter>\n")
    + "</function>\n</tool_call>",
    r"\n",
)
_GLM = _each(f"<tool_call>{_NAME}" + _pairs("<key>{{ k }}</key><value>{{ v }}</value>") + "</tool_call>")
_TYPED = _pairs('<arg name="{{ k }}" string="{{ x is string }}">{{ v }}</arg>')
_CDATA = _pairs("<p k={{ k }}>{{ '<![CDATA[' ~ v ~ ']]>' if x is string and '<' in v else v }}</p>")
_PYTHONIC = _each(f"{_NAME}(" + _pairs("""{{ k }}={{ "'" ~ x ~ "'" if x is string else x }}""", ", ") + ")", ", ")
_BARE = (
    "{% macro bare(x) %}{% if x is string %}<|q|>{{ x }}<|q|>{% elif x is mapping %}{{ '{' }}{% for k in x %}{{ k }}:"
    "{{ bare(x[k]) }}{{ ',' if not loop.last }}{% endfor %}}{% elif x is iterable %}[{% for y in x %}{{ bare(y) }}"
    "{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ x | tojson }}{% endif %}{% endmacro %}"
)
_NUMBERED = _each(f"<call {{{{ c.id }}}} {_NAME}:{{{{ loop.index0 }}}}>{_ARGUMENTS}</call>")
_GEMMA_4 = _turns(
    "@<|im_end|>",
    "{{ m.content }}" + _each(f"<|call>{_NAME}{{{{ bare(c.function.arguments) }}}}<call|>") + "<|result>",
    "",
    "<|channel>thought\n@<channel|>",
    _BARE,
)
_HARMONY = _turns(
    "<|channel|>final<|message|>@<|return|>",
    _ONE_CALL + _each(f" to=functions.{_NAME}<|channel|>commentary json<|message|>{_ARGUMENTS}<|call|>"),
    "",
    "<|channel|>analysis<|message|>@<|im_end|><|im_start|>assistant",
)
_NESTED = _turns(
    "<|open|>reply|@<|close|>reply|<|im_end|>",
    "<|open|>reply|{{ m.content }}<|close|>reply|"
    + _each(f"<|open|>call {_NAME}|" + _pairs("<|open|>arg {{ k }}|{{ v }}<|close|>arg|") + "<|close|>call|")
    + "<|im_end|>",
    "",
    "<|open|>think|@<|close|>think|",
)
_PROSE = _turns(" @<|im_end|>", "", "", " [My thoughts] @ [My answer]")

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
    "coder": (_chatml(_CODER), [*_THINK, "<tool_call>", "</tool_call>"], []),
    "glm": (_chatml(_GLM), ["<tool_call>", "</tool_call>", "<key>", "</key>", "<value>", "</value>"], []),
    "typed": (_chatml("<calls>" + _each(f'<invoke name="{_NAME}">{_TYPED}</invoke>') + "</calls>"), [], []),
    "cdata": (_chatml(_each(f"<f {_NAME}>{_CDATA}</f>")), [], []),
    "pythonic": (_chatml(f"<|calls|>[{_PYTHONIC}]"), [], ["<|calls|>"]),
    "numbered": (_chatml(_NUMBERED), [], []),
    "gemma4": (_GEMMA_4, [], ["<|call>", "<call|>", "<|q|>", "<|result>", "<|channel>", "<channel|>"]),
    "harmony": (_HARMONY, [], ["<|channel|>", "<|message|>", "<|return|>", "<|call|>"]),
    "nested": (_NESTED, [], ["<|open|>", "<|close|>"]),
    "prose": (_PROSE, [], []),
    "gemma": ("{% for m in messages %}" + _ALTERNATE + _TURNS + "<|im_start|>assistant\n", [], []),
}


def family_tokenizer(family):
    template, added, special = _FAMILIES[family]
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in added])
    tokenizer.add_tokens([AddedToken(name, special=True) for name in special], special_tokens=True)
    tokenizer.chat_template = template or tokenizer.chat_template
    return tokenizer
