"""The choice of a conjunction, on tables whose true condition is known."""

from random import Random

import pytest

from kfuzz.engine.diagnose.fit import Fit
from kfuzz.space.conditions import parse

COSTS = {parse(f"{name} {test} {n}"): 3.0 for name in "abc" for test in "<>" for n in range(1, 9)}


def fitted(rate_at, costs=COSTS):
    rng, fit = Random(1), Fit(costs)
    cases = [{name: rng.randrange(10) for name in "abc"} for _ in range(600)]
    fit.add(cases, [rng.random() < rate_at(**case) for case in cases], [1] * len(cases))
    return fit


def best(fit):
    return sorted(need.text for need in fit.best([]))


@pytest.mark.parametrize(("inside", "outside"), [(1, 0), (0.5, 0), (0.9, 0.03)])
def test_it_finds_the_conditions_through_noise_and_adds_none(inside, outside):
    fit = fitted(lambda a, b, c: inside if a > 4 and b < 3 else outside)
    assert best(fit) == ["a > 4", "b < 3"]


def test_failures_that_follow_no_condition_get_none():
    assert best(fitted(lambda a, b, c: 0.5)) == []


@pytest.mark.parametrize(("cost", "chosen"), [(2.0, "a >= 5"), (4.0, "a > 4")])
def test_of_two_conditions_that_fit_alike_the_cheaper_wins(cost, chosen):
    assert best(fitted(lambda a, b, c: a > 4, COSTS | {parse("a >= 5"): cost})) == [chosen]


def test_a_case_rules_out_the_conditions_that_it_lacks():
    fit = fitted(lambda a, b, c: a > 4 and b < 3)
    fit.add([{"a": 9, "b": 9, "c": 0}], [True], [1])
    assert best(fit) == ["a > 4", "b < 3"]
    fit.rule_out([each for each in COSTS if each.names == {"b"}], rows=[600])
    assert best(fit) == ["a > 4"]


def test_an_outcome_is_in_doubt_only_where_rivals_disagree():
    fit = Fit({parse("a > 4"): 3.0, parse("b > 4"): 3.0})
    fit.add([{"a": 9, "b": 9}, {"a": 0, "b": 0}] * 20, [True, False] * 20, [1] * 40)
    cases = [{"a": 9, "b": 9}, {"a": 9, "b": 0}, {"a": 0, "b": 0}]
    sure, doubtful, never = fit.chances(fit.best([]), cases)
    assert sure > 0.99 and 0.3 < doubtful < 0.7 and never < 0.01
