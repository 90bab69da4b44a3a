"""The sampler against transformers' logits processors, and against the distribution that it should give."""

import random
from collections import Counter

import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from maskwright.engine import SamplingParams
from maskwright.engine.sampling import sampler
from maskwright.engine.sampling.masks import MaskPool
from maskwright.engine.sampling.penalties import PenalizedRow, Penalties, PenaltyTable
from maskwright.engine.sampling.sampler import NOT_FINITE, SamplingInput, perturb
from maskwright.guided.masks import mask_of

FILTERS = [
    {"top_k": 1},
    {"top_k": 300},
    {"top_k": 10**30, "top_p": 0.5},
    {"top_p": 0.0},
    {"top_p": 0.3, "temperature": 0.5},
    {"top_p": 0.98},
    {"min_p": 0.1},
    {"min_p": 1.0},
    {"top_k": 20, "top_p": 0.7},
    {"top_k": 400, "top_p": 0.9, "min_p": 0.02, "temperature": 1.5},
    {"top_k": -1},
]


def random_logits(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def scored(logits, inputs):
    scores = logits.clone()
    perturb(scores, inputs)
    return scores


def kept_by_transformers(logits, params):
    steps = [TemperatureLogitsWarper(float(params.temperature))]
    steps += [TopKLogitsWarper(params.top_k)] if params.top_k > 0 else []
    steps += [TopPLogitsWarper(params.top_p)] if params.top_p < 1 else []
    for step in [*steps, MinPLogitsWarper(params.min_p)]:
        logits = step(None, logits)
    return logits.isfinite()


@pytest.mark.parametrize("settings", [*([one] for one in FILTERS), FILTERS], ids=str)
def test_filters_keep_what_transformers_keeps(settings, monkeypatch):
    monkeypatch.setattr(sampler, "_gumbel", lambda *arguments: 0)
    params = [SamplingParams(**one) for one in settings]
    logits = random_logits(len(params), 2000)
    logits[:, ::3] = -torch.inf
    expected = torch.cat([kept_by_transformers(row[None], one) for row, one in zip(logits, params, strict=True)])
    assert torch.equal(
        scored(logits, [SamplingInput(one, 0, 0) for one in params]) > -sampler._FILTER_PENALTY, expected
    )


@pytest.mark.parametrize("varied", ["seed", "position"])
def test_draws_follow_the_tempered_distribution(varied):
    logits = torch.tensor([2.0, 1.0, 0.0, -1.0, -torch.inf, 1.5])
    inputs = [
        SamplingInput(SamplingParams(temperature=2), 0, 0)._replace(**{varied: number}) for number in range(20000)
    ]
    tokens = scored(logits.repeat(len(inputs), 1), inputs).argmax(-1)
    torch.testing.assert_close(tokens.bincount() / len(inputs), (logits / 2).softmax(0), atol=0.01, rtol=0)


def test_the_noise_is_gumbel_and_unrelated_between_keys():
    noise = sampler._gumbel([1, 2, 3], 200_000, torch.device("cpu"))
    assert noise.isfinite().all()
    assert noise.mean().item() == pytest.approx(0.5772, abs=0.01)
    assert noise.std().item() == pytest.approx(1.2825, abs=0.01)
    torch.testing.assert_close(noise.corrcoef(), torch.eye(3), atol=0.01, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_row_does_not_depend_on_its_batch(device):
    logits = random_logits(3, 500)
    settings = [{"top_p": 0.9}, {"temperature": 0}, {"top_k": 5}]
    inputs = [SamplingInput(SamplingParams(**one), 7, row) for row, one in enumerate(settings)]
    alone = torch.cat([scored(row[None], [each]) for row, each in zip(logits, inputs, strict=True)])
    torch.testing.assert_close(scored(logits.to(device), inputs).cpu(), alone)
    assert torch.equal(alone[1], logits[1])


@pytest.mark.parametrize("temperature", [1e-30, 1e-5, 1e6])
def test_extreme_temperatures_pick_an_allowed_token(temperature):
    logits = torch.tensor([[-torch.inf, -3e4, -torch.inf]])
    scores = scored(logits, [SamplingInput(SamplingParams(temperature=temperature, top_p=0.1, min_p=1), 0, 0)])
    assert scores.isfinite().tolist() == [[False, True, False]]


def penalized(logits, params, tokens, prompt_length, drafted=()):
    """One row, token by token."""
    logits = logits.clone()
    for token, bias in params.logit_bias.items():
        logits[token] += bias
    penalize = RepetitionPenaltyLogitsProcessor(float(params.repetition_penalty))
    logits = penalize(torch.tensor([[*tokens, *drafted]]), logits[None])[0]
    for token, times in Counter([*tokens[prompt_length:], *drafted]).items():
        logits[token] -= params.presence_penalty + params.frequency_penalty * times
    return logits


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_batch_is_penalized_as_each_row_alone_while_sequences_come_and_go(device):
    rng, table, live = random.Random(0), PenaltyTable(20, torch.device(device)), []
    options = {"repetition_penalty": 1.7, "presence_penalty": 1, "frequency_penalty": -0.5, "logit_bias": {3: 2, 1: -9}}
    for _ in range(60):
        params = SamplingParams(**dict(rng.sample(sorted(options.items()), rng.randint(1, 4))))
        live = [each for each in live if rng.random() > 0.15] + [Penalties.of(params, rng.choices(range(20), k=6), 5)]
        batch = [(each, rng.choices(range(20), k=rng.choice([0, 0, 3]))) for each in rng.choices(live, k=5)]
        logits = random_logits(6, 20)
        expected = [
            penalized(row, each.params, each.tokens, 5, draft)
            for row, (each, draft) in zip(logits[1:], batch, strict=True)
        ]
        actual = logits.to(device, copy=True)
        table.apply(actual, [PenalizedRow(row, *each) for row, each in enumerate(batch, 1)])
        torch.testing.assert_close(actual.cpu(), torch.stack([logits[0], *expected]))
        for each in live:
            each.tokens += rng.choices(range(20), k=rng.randrange(3))
    assert Penalties.of(SamplingParams(), [1], 1) is None


@pytest.mark.parametrize("width", [5, 257, 9001])
@pytest.mark.parametrize("spread", [0.01, 3, 300])
def test_the_native_sampler_gives_its_twins_tokens(width, spread):
    rng, pool = random.Random(0), MaskPool(width, torch.device("cpu"), 4)
    settings = [*FILTERS, {}, {"temperature": 0}, {"temperature": 1e-5}, {"temperature": 1e6, "top_k": 3}] * 20
    inputs = [SamplingInput(SamplingParams(**one), seed, 2) for seed, one in enumerate(settings)]
    logits = (spread * random_logits(len(inputs), width)).bfloat16()  # which has ties
    logits[[0, 1, 2], [0, -1, 2]] = logits.new_tensor([torch.nan, torch.inf, -torch.inf])
    masks = [
        pool.row(size, lambda size=size: mask_of(rng.sample(range(width), size), width)) for size in (1, width // 2)
    ]
    rows = rng.choices([*masks, pool.full_row()], k=len(inputs))
    tokens = sampler.sample(logits, pool, rows, inputs).tolist()
    assert tokens == sampler.sample_with_torch(logits, pool, rows, inputs).tolist() and tokens[:3] == [NOT_FINITE] * 3
