"""Which two findings are one bug."""

import pytest

from kfuzz.engine.diagnose import identity
from kfuzz.engine.diagnose.drafts import draft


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
