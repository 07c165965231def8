"""Which two findings are one bug."""

from random import Random

import pytest
from msgspec.structs import replace

from kfuzz.core.finding import Trigger
from kfuzz.engine.diagnose import identity
from kfuzz.engine.diagnose.drafts import draft
from kfuzz.engine.run.merge import Merge


def found(target, **knobs):
    trial = target.trial(**knobs)
    first = draft(target.comparison, trial.case, trial.verdict, None, None)
    return target.diagnoser.diagnose(target.diagnoser.study(first, ()), trial, first)


def merged(planted, bug, one, other):
    """`one` and `other` are each a part of the bug, and the knobs of a case in it."""
    parts = [found(planted("cv18xx.max_pool", part), **knobs) for part, knobs in (one, other)]
    return identity.merged(planted("cv18xx.max_pool", bug).diagnoser, *parts, rest=())


NARROW = ("stride_w > 2 and channels == 5", {"stride_w": 3, "channels": 5})
OTHER = ("stride_w > 2 and channels == 7", {"stride_w": 3, "channels": 7})


def test_two_parts_of_one_conjunction_are_one_bug(planted):
    both = merged(planted, "stride_w > 2 and channels > 4", NARROW, OTHER)
    assert sorted(both.trigger.needs) == ["channels > 4", "stride_w > 2"]


@pytest.mark.parametrize(
    "other",
    [("stride_w > 2 and pad_top > 1", {"stride_w": 3, "pad_top": 2}), ("batch > 2", {"batch": 3})],
)
def test_two_bugs_stay_apart_even_if_they_share_a_condition(planted, other):
    assert merged(planted, f"({NARROW[0]}) or ({other[0]})", NARROW, other) is None


@pytest.mark.slow
def test_a_guess_that_is_only_the_shared_condition_merges_nothing(planted):
    wide, padded = "stride_w > 2 and channels > 8", "stride_w > 2 and pad_top > 1"
    finished = found(planted("cv18xx.max_pool", wide), stride_w=3, channels=9)
    target = planted("cv18xx.max_pool", f"({wide}) or ({padded})")
    trial = target.trial(stride_w=3, pad_top=2, kernel_h=3)
    guessed = draft(target.comparison, trial.case, trial.verdict, None, None)
    guessed.guess = Trigger(["stride_w > 2"])
    assert identity.merged(target.diagnoser, guessed, finished, rest=()) is None


@pytest.mark.slow
def test_a_provisional_trigger_takes_in_no_other_way_of_failing(planted):
    target = planted("cv18xx.max_pool", "width > 8")
    broad = found(target, width=9)
    narrow = replace(broad, kind="exception", site="ValueError")
    assert identity.merged(target.diagnoser, narrow, broad, rest=()).other_symptoms
    narrow.trigger = Trigger(["width > 8", "pad_top > 1"])
    unfinished = replace(broad, provisional=True)
    assert identity.merged(target.diagnoser, narrow, unfinished, rest=()) is None


@pytest.mark.slow
def test_a_bug_that_rows_and_columns_both_have_is_one_finding(planted):
    (finding,) = planted("nn.max_pool2d", "stride_h > 2 or stride_w > 2").findings()
    terms = sorted([finding.trigger.needs, *finding.trigger.also])
    assert terms == [["stride_h > 2"], ["stride_w > 2"]]


@pytest.mark.parametrize("other_id", ["a", "b"])
def test_joining_units_keeps_each_region_that_one_of_them_saw(planted, other_id):
    narrow = found(planted("cv18xx.max_pool", "width > 8"), width=9)
    wide = replace(narrow.trigger, also=[["height > 8"]])
    merge = Merge()
    merge.add_finding(replace(narrow, id="a"))
    merge.add_finding(replace(narrow, id=other_id, trigger=wide))
    (both,) = merge.findings()
    assert (both.trigger.also, both.trigger.confidence) == ([["height > 8"]], "partial")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_bug_that_always_fails_is_not_taken_for_a_flaky_one_beside_it(planted, seed):
    rng = Random(seed)

    def pool(case, y):
        return ~y if case.facts["width"] > 8 or rng.random() < 0.03 else y

    assert found(planted("cv18xx.max_pool", pool, "dtype == int8"), width=20, height=5).repeats
