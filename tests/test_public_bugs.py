"""The held-out bugs are real bugs, and their measurement counts correctly. No diagnosis is run."""

from types import SimpleNamespace

import pytest
from public_bugs import BUGS, FreshCase, Measured, TriggerScore, draw, figures, score


def test_each_bug_has_its_own_report():
    assert len({bug.url for bug in BUGS}) == len({bug.name for bug in BUGS}) == len(BUGS) >= 30


@pytest.mark.slow
@pytest.mark.parametrize("index", range(len(BUGS)))  # names would give the held-out bugs away
def test_bug_fails_some_cases_and_passes_others(index):
    bug, seen = BUGS[index], set()
    comparison = bug.comparison()
    for case in draw(bug.kernel, bug.keys, seed=0):
        verdict = comparison.judge(case)
        if verdict.refused is None:
            seen.add(verdict.failure is None)
        if len(seen) == 2:
            return
    pytest.fail("no case fails" if True in seen else "no case passes")


def test_trigger_is_scored_on_needs_or_also():
    trigger = SimpleNamespace(needs=["k > 8"], also=[["k == 2"]], within=[], confidence="confirmed")
    fresh = [
        FreshCase({"k": 9}, fails=True, is_steered=False),
        FreshCase({"k": 2}, fails=False, is_steered=False),
        FreshCase({"k": 2}, fails=True, is_steered=True),
        FreshCase({"k": 3}, fails=True, is_steered=True),
        FreshCase({"k": 4}, fails=False, is_steered=False),
    ]
    scored = score(SimpleNamespace(kind="mismatch", hits=1, trigger=trigger), fresh)
    assert (scored.confidence, scored.left_out, scored.failing_share) == ("confirmed", 1, 0.5)


def test_a_second_findings_confirmed_trigger_is_counted_too():
    scores = [TriggerScore("", "absent"), TriggerScore("", "confirmed", 3, 1.0)]
    rows = dict(figures([Measured("", 5, scores), Measured("", 5, [])]))
    assert rows["Bugs found"] == "1 of 2"
    assert rows["Found bugs whose trigger is absent"] == "1 of 1"
    assert rows["Confirmed triggers that leave out a failing case"] == "1 of 1"
