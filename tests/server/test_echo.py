"""`echo` on text completions, against transformers' own log-probabilities."""

import pytest
import torch
from server.harness import serving
from support.models import tiny_model

PROMPT = "Hello world, the quick brown fox é " * 6  # more than one pass scores


@pytest.fixture(scope="module", params=["llama", "mamba2"])
def scored(request, tokenizer):
    """A server, and the log-probabilities of each token of the prompt but the first."""
    model, ids = tiny_model(request.param, len(tokenizer)), tokenizer.encode(PROMPT)
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()
    with serving(model, tokenizer) as server:
        yield server, ids, expected


def test_each_prompt_token_has_its_logprob_though_the_prefix_is_cached(scored):
    server, ids, expected = scored
    plain = server.choice(prompt=ids, logprobs=2, max_tokens=3)
    choices = server.reply(prompt=[ids, ids[:2]], echo=True, logprobs=2, max_tokens=3, n=2)["choices"]
    for choice, count in zip(choices, (len(ids), len(ids), 2, 2), strict=True):
        first, *logprobs = choice["logprobs"]["token_logprobs"]
        assert first is None and logprobs[: count - 1] == pytest.approx(expected[: count - 1], abs=1e-3)
        assert choice["logprobs"]["top_logprobs"][0] is None
    assert choices[0]["text"] == PROMPT + plain["text"]
    assert choices[0]["logprobs"]["tokens"][len(ids) :] == plain["logprobs"]["tokens"]


def test_a_stream_starts_with_the_prompt_and_offsets_go_on_from_it(scored):
    server, ids, _ = scored
    fields = {"prompt": PROMPT, "echo": True, "logprobs": 0, "guided_regex": "[a-c]{4}"}
    choice, chunks = server.choice(**fields), [event["choices"][0] for event in server.events(**fields)]
    assert "".join(chunk["text"] for chunk in chunks) == choice["text"] and choice["text"][:-4] == PROMPT
    offsets = choice["logprobs"]["text_offset"]
    assert offsets == [each for chunk in chunks for each in chunk["logprobs"]["text_offset"]]
    assert (offsets[:2], offsets[len(ids)]) == ([0, len("Hello")], len(PROMPT))


def test_a_prompt_can_be_scored_with_no_new_token(scored):
    server, ids, _ = scored
    reply = server.reply(prompt=PROMPT, echo=True, logprobs=1, max_tokens=0)
    [choice] = reply["choices"]
    assert (choice["text"], len(choice["logprobs"]["tokens"]), reply["usage"]["completion_tokens"]) == (
        PROMPT,
        len(ids),
        0,
    )
    assert server.error(prompt=PROMPT, max_tokens=0)["param"] == "max_tokens"
