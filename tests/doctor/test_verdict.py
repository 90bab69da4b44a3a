"""The verdict as a function of results, with no model."""

import math
from itertools import combinations

import pytest

from maskwright.doctor.experiments import Experiment, Kind, Observation
from maskwright.doctor.findings import Findings
from maskwright.doctor.probes import PROBE_ANSWER
from maskwright.doctor.results import Comparison, Result
from maskwright.doctor.symptoms import Symptom
from maskwright.doctor.verdict import judge
from maskwright.runtime import Task, Text

OWN, OTHER = (1, 2, 3), (1, 9)
AGREES, DIFFERS = Comparison(kl=1e-7), Comparison(kl=0.5)


def result(kind, *symptoms, text=None, backend=None, comparison=None, prompt=OWN, echo=None, error=""):
    ending = {Symptom.REFUSED: "refused", Symptom.ERROR: "error"}.get(symptoms[0], "length") if symptoms else "stop"
    text = ("bad" if symptoms else "good") if text is None else text
    reply = Observation(ending, text, error=error, backend=echo, prompt_ids=prompt)
    return Result(
        Experiment(kind, Task(Text(""), backend=backend), f"{kind.name}."), reply, symptoms, backend, comparison
    )


def probe(comparison=AGREES, text=PROBE_ANSWER):
    return result(Kind.PROBE, Symptom.CUT, text=text, comparison=comparison)


def local(*results, loss=0.1):
    return judge(Findings(list(results), reference_loss=loss, own_prompt=OWN))


def remote(*results):
    """With no reference."""
    return judge(Findings([*results, probe(None)], is_remote=True))


def scored(*results, free=AGREES, free_own=AGREES):
    """A remote server with a reference. `free_own` is None where it has no completions route."""
    runs = [result(Kind.FREE, comparison=free)]
    runs += [probe(free_own), result(Kind.FREE_OWN, comparison=free_own)] if free_own else []
    return judge(Findings([*results, *runs], True, 1e-2, reference_loss=0.1, own_prompt=OWN))


ORDER = ["model", "engine", "template", "guide", "budget", "prompt"]


@pytest.mark.parametrize(
    "causes", [causes for count in range(7) for causes in combinations(ORDER, count)], ids="+".join
)
def test_the_first_row_that_holds_is_the_verdict(causes):
    cures = {"template": Kind.OWN_TEMPLATE, "guide": Kind.BACKEND, "budget": Kind.MORE_TOKENS, "prompt": Kind.HINT}
    verdict = local(
        result(Kind.REPLAY, Symptom.LOOP, Symptom.CUT, backend="a", prompt=OTHER),
        probe(DIFFERS if "engine" in causes else AGREES),
        *(result(kind, *[Symptom.LOOP] * (name not in causes), text=name, backend="b") for name, kind in cures.items()),
        loss=11 if "model" in causes else 0.1,
    )
    assert verdict.name == (*causes, "inconclusive")[0]
    assert (verdict.cure.kind if verdict.cure else None) == cures.get(verdict.name)
    assert verdict.backends == (("a",) if verdict.name == "guide" else ())


@pytest.mark.parametrize(
    ("comparison", "loss", "expected"),
    [
        (AGREES, 0.1, "healthy"),
        (DIFFERS, 0.1, "engine"),
        (Comparison(kl=math.nan), 0.1, "engine"),
        (Comparison(regret=9), 0.1, "engine"),
        (Comparison(finite=False), 0.1, "model"),
        (AGREES, math.nan, "model"),
    ],
)
def test_a_reply_that_looks_well_must_also_be_like_the_references(comparison, loss, expected):
    assert local(result(Kind.REPLAY), probe(comparison), loss=loss).name == expected


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (result(Kind.OWN_TEMPLATE), "healthy"),
        (result(Kind.OWN_TEMPLATE, Symptom.LOOP), "healthy"),
        (result(Kind.OWN_TEMPLATE, text="better"), "template"),
        (result(Kind.OWN_TEMPLATE, Symptom.REFUSED), "inconclusive"),
    ],
)
def test_another_template_is_a_fault_only_if_it_changes_the_reply(own, expected):
    assert local(result(Kind.REPLAY, prompt=OTHER), probe(), own).name == expected


def test_the_template_is_not_blamed_for_what_only_the_other_route_cures():
    results = [result(Kind.REPLAY, Symptom.EMPTY), result(Kind.OWN_TEMPLATE)]
    assert scored(*results, result(Kind.FEWER_TOKENS)).name == "budget"
    assert scored(*results, free=DIFFERS).name == "template"
    assert scored(*results, free=DIFFERS, free_own=DIFFERS).name == "engine"


def test_with_no_completions_route_and_no_usage_engine_and_template_cannot_be_told_apart():
    verdict = scored(result(Kind.REPLAY, Symptom.LOOP), result(Kind.BRIEF), free=DIFFERS, free_own=None)
    assert verdict.name == "inconclusive" and "completions route" in verdict.summary


def test_a_shorter_spelling_does_not_make_a_small_budget_the_guides_fault():
    results = [result(Kind.REPLAY, Symptom.CUT, backend="a"), probe(), result(Kind.BACKEND, backend="b")]
    assert local(*results, result(Kind.MORE_TOKENS)).name == "budget"
    assert local(*results, result(Kind.MORE_TOKENS, Symptom.RUNAWAY)).name == "guide"


def test_backends_that_fail_are_blamed_and_those_that_refuse_are_not():
    swaps = {"a": [Symptom.BLANK], "b": [], "c": [Symptom.REFUSED], "d": [Symptom.ERROR]}
    results = [result(Kind.BACKEND, *symptoms, backend=name) for name, symptoms in swaps.items()]
    verdict = local(result(Kind.REPLAY, Symptom.BLANK, backend="a"), probe(), *results)
    assert (verdict.backends, verdict.cure.backend) == (("a", "d"), "b")


@pytest.mark.parametrize(
    ("echo", "controls", "expected"),
    [
        (None, [], "inconclusive"),
        (None, [result(Kind.UNKNOWN_BACKEND), result(Kind.AGAIN, Symptom.BLANK, text="other")], "inconclusive"),
        (None, [result(Kind.UNKNOWN_BACKEND, Symptom.REFUSED)], "guide"),
        (None, [result(Kind.AGAIN, Symptom.BLANK)], "guide"),
        ("b", [], "guide"),
        ("a", [result(Kind.UNKNOWN_BACKEND, Symptom.REFUSED)], "inconclusive"),
        ("b", [result(Kind.AGAIN)], "inconclusive"),
    ],
    ids=["no proof", "erratic", "reads the name", "repeatable", "echoes", "fell back", "cured by luck"],
)
def test_a_remote_swap_counts_only_with_proof(echo, controls, expected):
    swap = result(Kind.BACKEND, backend="b", echo=echo)
    assert remote(result(Kind.REPLAY, Symptom.BLANK, backend="a"), swap, *controls).name == expected


def test_no_cure_counts_on_a_server_that_writes_noise():
    results = [result(Kind.REPLAY, Symptom.BLANK, backend="a"), result(Kind.BACKEND, backend="b", echo="b")]
    verdict = judge(Findings([*results, probe(None, "zq zq")], is_remote=True))
    assert (verdict.name, verdict.cure) == ("inconclusive", None) and "--model" in verdict.summary


def test_the_prompt_is_blamed_only_when_the_rest_is_cleared():
    results = [result(Kind.REPLAY, Symptom.LOOP), result(Kind.BRIEF)]
    assert scored(*results).name == "prompt"
    assert (remote(*results).name, remote(*results).cure.kind) == ("inconclusive", Kind.BRIEF)
    assert scored(*results, result(Kind.PLAIN_SAMPLING)).cure.kind == Kind.PLAIN_SAMPLING


def test_an_error_is_the_engines_only_if_the_model_failed():
    assert local(result(Kind.REPLAY, Symptom.ERROR, error="non_finite_logits: ..."), probe()).name == "engine"
    assert local(result(Kind.REPLAY, Symptom.ERROR, error="HTTP 503: maintenance"), probe()).name == "inconclusive"
