"""Bugs that one call leaves for the next, and that show by degrees."""

import pytest

import kfuzz

pytestmark = pytest.mark.slow


def with_stale_clamp(planted, choose):
    """Return a pool whose lower clamp is chosen from those of all its calls, the newest last."""

    def pool(case, y):
        clamp = choose([-128, *(call.params["act_min"] for call in target.calls)])
        params = case.params | {"act_min": min(clamp, case.params["act_max"])}
        return kfuzz.evaluate(kfuzz.Case(case.kernel, params, case.inputs))["y"]

    target = planted("nn.max_pool2d", pool, "dtype == int8")
    return target


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_a_parameter_that_is_read_one_call_late_is_one_finding(planted, seed):
    (finding,) = with_stale_clamp(planted, lambda clamps: clamps[-2]).findings(seed)
    assert finding.trigger.unequal == ["act_min"]


@pytest.mark.parametrize("seed", [2, 4])
def test_a_clamp_that_is_never_cleared_is_one_finding(planted, seed):
    def last_that_was_set(clamps):
        return next((clamp for clamp in reversed(clamps) if clamp > -128), -128)

    (finding,) = with_stale_clamp(planted, last_that_was_set).findings(seed)
    assert "act_min == -128" in finding.trigger.needs
    assert finding.trigger.earlier in (["act_min != -128"], ["act_min > -128"])
