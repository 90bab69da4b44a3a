from types import SimpleNamespace

import pytest
from support.tokenizers import CHATML, byte_level_tokenizer
from tokenizers import AddedToken, processors

from maskwright.templates import PromptError, PromptRenderer, find_stop_ids

HI = [{"role": "user", "content": "Hi"}]
GEMMA_LIKE = "{% for m in messages %}<start_of_turn>{{ m.role }}\n{{ m.content | trim }}<end_of_turn>\n{% endfor %}"


@pytest.fixture
def framing_tokenizer():
    """Puts <s> before a text and <|endoftext|> after it."""
    tokenizer = byte_level_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    frame = [(name, tokenizer.convert_tokens_to_ids(name)) for name in ("<s>", "<|endoftext|>")]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A <|endoftext|>", None, frame)
    return tokenizer


def test_the_models_own_template_is_used(tokenizer):
    ids = PromptRenderer(tokenizer).chat(HI)
    assert tokenizer.decode(ids) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert ids[0] == tokenizer.convert_tokens_to_ids("<|im_start|>")


def test_a_given_template_replaces_it_and_gets_variables(tokenizer):
    renderer = PromptRenderer(tokenizer, "{{ greeting }} {{ messages[0].content }}{{ eos_token }}")
    assert tokenizer.decode(renderer.chat(HI, variables={"greeting": "Oh"})) == "Oh Hi<|im_end|>"


def test_a_final_message_can_be_continued(tokenizer):
    ids = PromptRenderer(tokenizer).chat([*HI, {"role": "assistant", "content": "Well"}], continue_final_message=True)
    assert tokenizer.decode(ids).endswith("assistant\nWell")


def test_content_parts_and_the_developer_role(tokenizer):
    renderer = PromptRenderer(tokenizer)
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    modern = [{"role": "developer", "content": parts}, {"role": "assistant", "content": None, "tool_calls": []}]
    plain = [{"role": "system", "content": "a\nb"}, {"role": "assistant", "content": ""}]
    assert renderer.chat(modern) == renderer.chat(plain)


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", " {{ bos_token }}"])
def test_a_conversation_has_exactly_one_bos(framing_tokenizer, start):
    text = framing_tokenizer.decode(PromptRenderer(framing_tokenizer, start + CHATML).chat(HI))
    assert text.lstrip().startswith("<s><|im_start|>") and text.count("<s>") == 1


def test_a_raw_prompt_has_exactly_one_bos_and_no_end(framing_tokenizer):
    renderer, decode = PromptRenderer(framing_tokenizer), framing_tokenizer.decode
    assert decode(renderer.text("Hi")) == decode(renderer.text("<s>Hi")) == "<s>Hi"
    assert decode(renderer.text("Hi", add_special_tokens=False)) == "Hi"


def test_no_template_is_guessed_from_a_name():
    tokenizer = byte_level_tokenizer()
    tokenizer.chat_template, tokenizer.name_or_path = None, "lmsys/vicuna-7b-v1.5"
    renderer = PromptRenderer(tokenizer)
    with pytest.raises(PromptError, match="no chat template"):
        renderer.chat(HI)
    assert renderer.turn.end is None


def test_a_template_cannot_reach_python(tokenizer):
    with pytest.raises(PromptError, match="unsafe"):
        PromptRenderer(tokenizer, "{{ ''.__class__.__mro__ }}").chat(HI)


def test_a_variable_cannot_replace_the_template(tokenizer):
    with pytest.raises(PromptError, match="chat_template cannot be set"):
        PromptRenderer(tokenizer).chat(HI, variables={"chat_template": "mine"})


def test_a_templates_own_complaint_is_passed_on(tokenizer):
    with pytest.raises(PromptError, match="Roles must alternate"):
        PromptRenderer(tokenizer, "{{ raise_exception('Roles must alternate') }}").chat(HI)


@pytest.mark.parametrize(("template", "message"), [("ok\n{% for %}", "not valid Jinja: line 2"), ("", "empty")])
def test_a_malformed_template_is_refused_at_once(tokenizer, template, message):
    with pytest.raises(PromptError, match=message):
        PromptRenderer(tokenizer, template)


@pytest.mark.parametrize(
    ("template", "marker"),
    [
        (GEMMA_LIKE, "<end_of_turn>"),
        ("{% for m in messages %}{{ m.content }} <end_of_turn>{% endfor %}", "<end_of_turn>"),
        ("{% for m in messages %}<start_of_turn>{{ m.content }}{% endfor %}", "<start_of_turn>"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n\n{% endfor %}", None),
    ],
)
def test_the_end_of_turn_is_read_off_the_template(template, marker):
    tokenizer = byte_level_tokenizer()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<start_of_turn>", "<end_of_turn>", "\n\n")])
    assert PromptRenderer(tokenizer, template).turn.end == (marker and tokenizer.convert_tokens_to_ids(marker))


def test_stop_ids_are_gathered_from_everywhere(tokenizer):
    renderer = PromptRenderer(tokenizer, "{% for m in messages %}{{ m.content }}<fim_middle>{% endfor %}")
    configs = [SimpleNamespace(eos_token_id=eos) for eos in (0, [70, 71], None)]
    expected = [0, tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<fim_middle>"), 70, 71]
    assert find_stop_ids(renderer, *configs, None, tokenizer) == expected
