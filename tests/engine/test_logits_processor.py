"""`mw.LogitsProcessor` inside transformers' own `generate`."""

import json
import math
import re

import jsonschema
import pytest
import torch
from support.models import MockModel, prefers, tiny_model

import maskwright as mw
from maskwright.engine import GenerationError

PATTERN = r"[0-9]{2,5}-(yes|no)(,[a-z]{1,3}){0,2}"
PROMPTS = ["Hello", "the quick brown fox jumps", "yes or no?"]


@pytest.fixture(scope="module")
def model():
    """Its logits are wider than the tokenizer."""
    return tiny_model(vocab_size=501)


def generate(model, tokenizer, processor, prompts=PROMPTS, **options):
    inputs = tokenizer(prompts, return_tensors="pt", padding=True, padding_side="left")
    options = {"max_new_tokens": 30, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0, **options}
    torch.manual_seed(0)
    tokens = model.generate(
        inputs.input_ids, attention_mask=inputs.attention_mask, logits_processor=[processor], **options
    )
    return tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 4},
        {"num_beams": 4, "num_return_sequences": 4},
        {"min_new_tokens": 25},
    ],
    ids=str,
)
def test_every_row_fits(model, tokenizer, options):
    texts = generate(model, tokenizer, mw.LogitsProcessor(tokenizer, mw.Regex(PATTERN)), **options)
    assert all(re.fullmatch(PATTERN, text) for text in texts), texts
    assert len(set(texts)) > 1


def test_one_processor_serves_many_calls(model, tokenizer):
    processor = mw.LogitsProcessor(tokenizer, mw.Regex(PATTERN))
    first = generate(model, tokenizer, processor)
    generate(model, tokenizer, processor, ["Hello world"], max_new_tokens=2)
    assert generate(model, tokenizer, processor) == first
    assert generate(model, tokenizer, processor, PROMPTS[1:2]) == first[1:2]


def test_the_last_output_may_be_the_next_prompt(model, tokenizer):
    options = {"logits_processor": [mw.LogitsProcessor(tokenizer, mw.Regex(PATTERN))], "max_new_tokens": 30}
    first = model.generate(torch.tensor([[9]]), eos_token_id=2, pad_token_id=0, **options)
    second = model.generate(first, eos_token_id=2, pad_token_id=0, **options)
    assert re.fullmatch(PATTERN, tokenizer.decode(second[0, first.shape[1] : -1]))


def test_stop_ids_replace_the_eos(model, tokenizer):
    processor = mw.LogitsProcessor(tokenizer, mw.Choice(["7"]), stop_ids=[3])
    tokens = model.generate(torch.tensor([[9]]), logits_processor=[processor], eos_token_id=3, max_new_tokens=9)
    assert tokenizer.decode(tokens[0, 1:]) == "7<fim_prefix>"


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 0, "num_return_sequences": 3}, {"num_beams": 3}])
def test_it_closes_within_max_new_tokens(model, tokenizer, options):
    schema = {"type": "object", "properties": {"summary": {"type": "string", "minLength": 3}}, "required": ["summary"]}
    processor = mw.LogitsProcessor(tokenizer, mw.JsonSchema(schema), max_new_tokens=14)
    for _ in range(2):
        for text in generate(model, tokenizer, processor, max_new_tokens=14, **options):
            jsonschema.validate(json.loads(text), schema)


def test_far_from_the_budget_it_keeps_the_whole_mask(tokenizer):
    inputs = torch.tensor([[9]]), torch.randn(1, len(tokenizer))
    plain, closing = (mw.LogitsProcessor(tokenizer, mw.Regex(".*;"), max_new_tokens=size) for size in (None, 200))
    assert torch.equal(plain(*inputs), closing(*inputs))


def test_nan_logits_are_an_error(tokenizer, vocabulary):
    model = MockModel(vocabulary.size, prefers(vocabulary, "7"))
    processor = mw.LogitsProcessor(tokenizer, mw.Regex("[0-9]{2}"))
    assert generate(model, tokenizer, processor, ["Hello"]) == ["77"]
    model.script = lambda tokens: {9: math.nan}
    with pytest.raises(GenerationError, match="NaN"):
        generate(model, tokenizer, processor, ["Hello"])
