"""The whole engine on a trained model, against plain transformers."""

import json

import pytest
import torch

from maskwright.engine import Request, SamplingParams
from maskwright.engine.engine import Engine
from maskwright.guided import JsonSchema, Vocabulary, load_backend

pytestmark = pytest.mark.model

SCHEMA = {
    "type": "object",
    "properties": {"destination": {"type": "string"}, "quantity": {"type": "integer"}},
    "required": ["destination", "quantity"],
}


def test_a_guided_and_a_free_reply_in_one_batch(real_model, real_tokenizer):
    def prompt(text):
        messages = [{"role": "user", "content": text}]
        return real_tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    vocabulary = Vocabulary.from_tokenizer(real_tokenizer)
    guide = load_backend("native", vocabulary).compile(JsonSchema(SCHEMA))
    params = SamplingParams(temperature=0, max_tokens=24, logprobs=0)
    requests = [
        Request(prompt("We sent 12 crates to Lisbon. Where did they go, and how many?"), params, guide),
        Request(prompt("What is the capital of France?"), params),
    ]
    with Engine(real_model, vocabulary, real_tokenizer) as engine:
        assert "paged" in engine.description
        (guided,), (free,) = engine.generate(requests)

    assert json.loads(guided.text) == {"destination": "Lisbon", "quantity": 12}
    assert list(guided.token_ids) == real_tokenizer.encode(guided.text)
    assert "Paris" in free.text
    for request, output in zip(requests, (guided, free), strict=True):
        with torch.no_grad():
            logits = real_model(torch.tensor([[*request.prompt, *output.token_ids]])).logits[0]
        expected = logits[len(request.prompt) - 1 :].log_softmax(-1)[range(len(output.token_ids)), output.token_ids]
        assert [logprob.logprob for logprob in output.logprobs] == pytest.approx(expected.tolist(), abs=1e-3)
