"""The check of a trigger that is given, on a bug whose condition is known."""

import pytest

from kfuzz.core.finding import Check
from kfuzz.engine.diagnose import confirm
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.study import Study
from kfuzz.space.conditions import parse


def checked(target, trigger, **knobs):
    """Return the check of a trigger, and whether that confirms it."""
    smallest, terms = target.trial(**knobs), [[parse(trigger)]]
    study = Study(target.log, target.space, smallest.symptom)
    probes = Probes(study, smallest, target.diagnoser.draws)
    inside = confirm.fresh_inside(probes, terms)
    check = Check(len(inside), sum(inside.values()), 0, 0)
    is_wide = confirm.search_outside(probes, terms, check)
    return check, is_wide and confirm.is_confirmed(probes, terms, check)


def test_a_true_trigger_is_confirmed(planted):
    check, is_confirmed = checked(planted("cv18xx.max_pool", "width > 8"), "width > 8", width=9)
    assert is_confirmed
    assert check.inside_failed == check.inside >= 30
    assert check.outside_failed == 0 and check.outside >= 200


@pytest.mark.parametrize(
    "elsewhere", ["width == 8", "stride_h > 2 and channels > 4", "height * channels > 20000"]
)
def test_a_failure_at_the_border_or_far_from_it_leaves_it_partial(planted, elsewhere):
    target = planted("cv18xx.max_pool", f"width > 8 or {elsewhere}")
    check, is_confirmed = checked(target, "width > 8", width=9)
    assert check.outside_failed and not is_confirmed


@pytest.mark.parametrize(("outside", "is_enough"), [(60, False), (200, True)])
def test_a_bug_that_seldom_shows_needs_a_longer_search(planted, outside, is_enough):
    target = planted("cv18xx.max_pool", "width > 8")
    smallest = target.trial(width=9)
    study = Study(target.log, target.space, smallest.symptom)
    probes = Probes(study, smallest, target.diagnoser.draws)
    check = Check(40, 10, outside, 0)
    assert confirm.is_confirmed(probes, [[parse("width > 8")]], check) == is_enough


def test_a_search_that_is_too_dear_stops_early_and_confirms_nothing(planted):
    target = planted("cv18xx.max_pool", "width > 8", jit=True)
    check, is_confirmed = checked(target, "width > 8", width=9)
    assert 0 < check.outside < 10 and not check.outside_failed and not is_confirmed
