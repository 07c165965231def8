"""The window strategies: what they can give, what they never give, and what they shrink to."""

from random import Random

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from kfuzz.refs import Axis, Window
from kfuzz.strategies import axes, cases, dilations, insertions, pads, strides, windows

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def least(strategy, condition=lambda _: True, seed=0):
    patient = settings(max_examples=3000, database=None, deadline=None)
    return find(strategy, condition, settings=patient, random=Random(seed))


@pytest.mark.parametrize(
    ("strategy", "first", "last"),
    [(strides, 1, 15), (dilations, 1, 15), (pads, 0, 15), (insertions, 0, 14)],
)
def test_one_parameter_reaches_its_limits_and_shrinks_by_single_steps(strategy, first, last):
    assert least(strategy()) == first
    for value in (first + 1, 7, last):
        assert least(strategy(), lambda each, value=value: each >= value) == value
    assert least(strategy(min_value=3, max_value=200)) == 3
    assert least(strategy(max_value=200), lambda each: each > 20) == 21


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_window_shrinks_to_just_what_is_asked(seed):
    found = least(windows(), lambda w: w.w.ins > 0 and w.w.stride > 1, seed)
    assert found == Window(w=Axis(stride=2, ins=1))
    found = least(axes(), lambda a: a.kernel > 2 and a.pad_after > 4, seed)
    assert found == Axis(kernel=3, pad_after=5)


@quick
@given(windows(kernel=[3, 5], stride=range(2, 4), pad_before=pads(max_value=1), ins=0, h=Axis()))
def test_every_option_holds(window):
    assert window.h == Axis()
    assert (window.w.kernel, window.w.stride) in [(3, 2), (3, 3), (5, 2), (5, 3)]
    assert (window.w.pad_before <= 1, window.w.ins) == (True, 0)


def test_they_compose_with_other_strategies():
    square = axes(stride=strides(min_value=2)).map(lambda axis: Window(axis, axis))
    assert least(square) == Window(Axis(stride=2), Axis(stride=2))
    assert least(st.builds(Axis, dilation=dilations()), lambda a: a.dilation > 2).dilation == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: strides(min_value=0),
        lambda: pads(min_value=3, max_value=2),
        lambda: dilations(max_value=2.5),
        lambda: axes(kernel=range(0)),
        lambda: axes(stride=[0, 1]),
        lambda: windows(strides=2),
        lambda: windows(h=3),
        lambda: cases("nn.matmull"),
    ],
)
def test_an_impossible_option_is_an_error(make):
    with pytest.raises(InvalidArgument):
        make()


@settings(quick, max_examples=10)
@given(st.data())
def test_a_strategy_of_cases_can_be_made_inside_a_test(data):
    case = data.draw(cases("nn.matmul", k=3, where="len(a_batch) == 1 and not transpose_a"))
    assert (case.inputs["a"].ndim, case.inputs["a"].shape[-1]) == (3, 3)


@settings(quick, max_examples=3)
@given(cases("nn.matmul", where="work < 50"))
def test_a_case_has_only_the_parameters_that_a_kernel_takes(case):
    assert case.params.keys() == {"transpose_a", "transpose_b"}
