"""The probability of each option of a choice, against plain transformers."""

from dataclasses import replace

import pytest
import torch
from server.harness import HI, serving
from support.chat_models import family_tokenizer
from support.models import tiny_model

from maskwright.engine import Request, SamplingParams
from maskwright.guided import Choice
from maskwright.runtime import GuidedOptions, Task, Text

OPTIONS = ["yes", "yes no", "no", "é", ""]
ASK = {"guided_choice": OPTIONS, "guided_options": {"probabilities": True}, "return_token_ids": True}
TOKENIZER = family_tokenizer("qwen")


@pytest.fixture(scope="module")
def server():
    with serving(tiny_model(vocab_size=len(TOKENIZER)), TOKENIZER) as server:
        yield server


def expected(context):
    model, scores = tiny_model(vocab_size=len(TOKENIZER)), []
    for option in OPTIONS:
        tokens = TOKENIZER.encode(option + "<|im_end|>")
        with torch.no_grad():
            logprobs = model(torch.tensor([context + tokens])).logits[0, len(context) - 1 :].log_softmax(-1)
        scores.append(logprobs[range(len(tokens)), tokens].sum())
    return pytest.approx(dict(zip(OPTIONS, torch.stack(scores).double().softmax(0).tolist(), strict=True)), rel=1e-3)


@pytest.mark.parametrize("backend", ["native", "outlines"])
def test_they_are_exact_also_where_an_option_is_a_prefix(server, backend):
    fields = {**ASK, "reasoning_effort": "none", "guided_decoding_backend": backend, "temperature": 0.3}
    reply = server.reply(**fields)
    assert reply["choices"][0]["probabilities"] == expected(reply["prompt_token_ids"])
    assert server.events(**fields)[-1]["choices"][0]["probabilities"] == expected(reply["prompt_token_ids"])


def test_each_prompt_of_a_text_completion_has_its_own(server):
    for choice in server.reply(**ASK, prompt=["Hello", "status " * 40])["choices"]:
        assert choice["probabilities"] == expected(choice["prompt_token_ids"])


def test_the_options_share_the_prompts_pages(server):
    job = server.runtime.prepare(Task(Text("a b " * 100), Choice(OPTIONS), options=GuidedOptions(probabilities=True)))
    server.engine.generate([job.request()])
    scored = server.engine.generate(job.scorer.requests([]))
    assert len(scored) == len(OPTIONS) and all(each.cached_tokens > 0.8 * len(job.unguided.prompt) for [each] in scored)


def test_they_follow_the_reasoning(server):
    think = {TOKENIZER.convert_tokens_to_ids("<think>"): 50}
    reply = server.reply(**ASK, logit_bias=think, thinking_token_budget=3)
    [choice] = reply["choices"]
    thought = choice["token_ids"][: reply["usage"]["completion_tokens_details"]["reasoning_tokens"]]
    assert len(thought) >= 5 and choice["probabilities"] == expected(reply["prompt_token_ids"] + thought)


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_choice": None},
        {"guided_choice": None, "guided_regex": "a|b"},
        {"guided_choice": list(map(str, range(257)))},
        {"guided_choice": ["a", "b" * 1024]},
    ],
    ids=["free", "regex", "many", "long"],
)
def test_what_cannot_be_scored_is_refused(server, fields):
    assert server.error(**ASK | fields)["param"] == "guided_options.probabilities"


def test_as_a_default_they_are_only_for_choices():
    with serving(tiny_model(vocab_size=len(TOKENIZER)), TOKENIZER, GuidedOptions(probabilities=True)) as server:
        assert server.choice(messages=HI, guided_choice=["a", "b"], max_tokens=8)["probabilities"].keys() == {"a", "b"}
        assert "probabilities" not in server.choice(max_tokens=2)


def test_the_engine_still_takes_tokens_to_score_by_their_older_name(server):
    request = Request([5, 6], SamplingParams(max_tokens=2, temperature=0), dictated=[7, 8])
    [[scored], [sampled]] = server.engine.generate([request, replace(request, dictated=())])
    assert scored.token_ids == (7, 8) != sampled.token_ids
