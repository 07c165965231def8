"""The language of conditions, against Python's own meaning of the same text."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfuzz import Limits, UsageError
from kfuzz.operators.registry import KERNELS
from kfuzz.space.conditions import Bound, Remainder, all_of, parse
from kfuzz.space.space import Space
from kfuzz.space.truth import truth_table
from kfuzz.space.where import read_condition

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

NAMES = ("a", "b", "c")
COMPARISONS = st.sampled_from(("==", "!=", "<", "<=", ">", ">="))
numbers = st.recursive(
    st.sampled_from(NAMES) | st.integers(-9, 9).map("({})".format),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(("//", "%")), st.integers(1, 7))
        | st.builds("{}({}, {})".format, st.sampled_from(("min", "max", "gcd")), inner, inner)
    ),
    max_leaves=4,
)
conditions = st.recursive(
    st.builds("{} {} {}".format, numbers, COMPARISONS, numbers)
    | st.builds("{} {} {} {} {}".format, numbers, COMPARISONS, numbers, COMPARISONS, numbers)
    | st.builds("{} in ({}, {})".format, numbers, numbers, numbers),
    lambda inner: (
        st.builds("({}) {} ({})".format, inner, st.sampled_from(("and", "or")), inner)
        | inner.map("not ({})".format)
    ),
    max_leaves=3,
)
CASES = [
    dict(zip(NAMES, row, strict=True))
    for row in np.random.default_rng(1).integers(-4, 5, (40, 3)).tolist()
]


def by_python(text):
    code = compile(text, "condition", "eval")
    return [bool(eval(code, {"gcd": math.gcd}, dict(case))) for case in CASES]


def by_kfuzz(condition):
    return [condition.holds(case) for case in CASES]


@quick
@given(conditions)
def test_one_case_and_many_cases_mean_what_python_means(text):
    condition, truth = parse(text), by_python(text)
    assert by_kfuzz(condition) == truth
    assert truth_table([condition], CASES)[0].tolist() == truth
    assert by_kfuzz(condition.negated) == [not each for each in truth]
    assert by_python(condition.negated.text) == [not each for each in truth]


@quick
@given(conditions, conditions)
def test_joining_keeps_the_meaning_in_the_tree_and_in_the_text(one, other):
    both = [a and b for a, b in zip(by_python(one), by_python(other), strict=True)]
    joined = all_of(one, other)
    assert by_kfuzz(joined) == by_python(joined.text) == both
    assert by_kfuzz(all_of(*joined.conjuncts)) == both


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("a > 3", Bound("a", ">", 3)),
        ("3 < a", Bound("a", ">", 3)),
        ("not (a <= 3)", Bound("a", ">", 3)),
        ("a == -2", Bound("a", "==", -2)),
        ("a > b", None),
        ("a + 1 > 3", None),
        ("1 < a < 3", None),
    ],
)
def test_a_bound_is_known_however_it_is_spelt(text, bound):
    assert parse(text).bound == bound


def test_remainders_and_equalities():
    assert parse("(a%16)==1").remainder == Remainder("a", 16, 1)
    assert parse("a % 16 != 1").remainder is None
    assert [parse(t).is_equality for t in ("a * b == 6", "a % 2 == 0", "a <= 6")] == [1, 0, 0]


def test_renaming_leaves_a_quoted_word_alone():
    condition = parse("extremes and data == 'extremes'").renamed(lambda name: f"other_{name}")
    assert condition.text == "other_extremes and other_data == 'extremes'"


def test_a_condition_does_not_hold_of_a_case_that_lacks_a_name():
    assert not parse("not tie").holds({"a": 1})


def read(text):
    return read_condition(text, Space(KERNELS["nn.matmul"].signature, Limits()))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("len(a_batch) == 2", lambda shape: len(shape) == 2),
        ("a_batch == [2, 3]", lambda shape: shape == [2, 3]),
        ("a_batch != []", lambda shape: shape != []),
        ("a_batch[-1] == 3", lambda shape: shape[-1:] == [3]),
        ("a_batch[0] == 2", lambda shape: shape[:1] == [2]),
        ("1 in a_batch", lambda shape: 1 in shape),
        ("sum(a_batch) == 5", lambda shape: sum(shape) == 5),
        ("PROD(A_BATCH) = 6", lambda shape: math.prod(shape) == 6),
    ],
)
def test_a_term_on_a_list_means_what_it_does_in_python(text, meaning):
    signature = KERNELS["nn.matmul"].signature
    for shape in ([], [1], [2], [3], [2, 3], [3, 2], [1, 2, 3], [2, 1, 2]):
        facts = signature.completed(signature.lists["a_batch"].holding(shape))
        assert read(text).holds(facts) == meaning(shape), shape


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a_batch > 1", "is a list"),
        ("a_batch[3] > 1", "at most 3 items"),
        ("dtype == int5", "unknown value of dtype 'int5'"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        read(text)


@pytest.mark.parametrize("text", ["0.5 // a", "0.5 % a", "up(0.5, a)", "1 // a"])
def test_dividing_by_zero_gives_zero_for_one_case_and_for_many(text):
    assert not parse(text).holds({"a": 0})
    assert truth_table([parse(text)], [{"a": 0}]).tolist() == [[False]]
