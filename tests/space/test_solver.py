"""The solver, against trying every point of a small space."""

from itertools import product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfuzz import Limits
from kfuzz.operators.registry import KERNELS
from kfuzz.space.exact import find_point
from kfuzz.space.knobs import Knob
from kfuzz.space.signature import Signature
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

VALUES = range(1, 9)
SMALL = Space(Signature("my.small", [Knob(name, VALUES, 1) for name in "abc"]), Limits())
POINTS = [dict(zip("abc", each, strict=True)) for each in product(VALUES, repeat=3)]
FORMS = ("{0} + {1} == {2}", "{0} * {1} > {2}", "{0} % {1} == 1", "{0} < {1}", "{0} == {2}")
condition = st.builds(
    lambda form, names, number: form.format(*names[:2], number),
    st.sampled_from(FORMS),
    st.permutations("abc"),
    st.integers(1, 12),
)
problems = st.lists(condition, min_size=1, max_size=3)


def solutions(texts):
    code = compile(" and ".join(texts), "conditions", "eval")
    return [point for point in POINTS if eval(code, {}, dict(point))]


@quick
@given(problems, st.sampled_from(POINTS), st.sampled_from(("", "a", "ab")))
def test_what_it_gives_is_a_solution_with_the_kept_knobs_unmoved(texts, start, keep):
    space = SMALL.narrowed(*texts)
    found = solve(space, start, Random(0), keep=keep)
    if start in solutions(texts):
        assert found == start
    elif found:
        assert found in solutions(texts)
        assert all(found[k] == start[k] for k in keep if start[k] in space.allowed[k])


@quick
@given(problems)
def test_a_few_starts_find_a_solution_whenever_there_is_one(texts):
    space, rng = SMALL.narrowed(*texts), Random(0)
    found = any(solve(space, rng.choice(POINTS), rng) for _ in range(20))
    assert found == bool(solutions(texts))


operand = st.recursive(
    st.sampled_from("abc") | st.integers(0, 9).map(str),
    lambda part: st.builds(
        str.format,
        st.sampled_from(
            (
                *("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})"),
                *("({} // max({}, 1))", "({} % max({}, 1))", "({} if a > b else {})"),
            )
        ),
        part,
        part,
    ),
    max_leaves=4,
)
any_condition = condition | st.builds(
    str.format,
    st.sampled_from(
        (
            *("{} == {}", "{} != {}", "{} < {}", "{} >= {}", "not {} > {}", "2 < {} <= {}"),
            *("({} in (2, 4, 7) or {} > 6)", "{} % 4 == 0 and {} % 3 == 0"),
        )
    ),
    operand,
    operand,
)


@settings(quick, max_examples=300)
@given(st.lists(any_condition, min_size=1, max_size=3))
def test_the_exact_search_finds_no_point_only_if_there_is_none(texts):
    found, expected = find_point(SMALL.narrowed(*texts)), solutions([f"({t})" for t in texts])
    assert found in expected if expected else found is None


@pytest.mark.parametrize(
    "text", ["height * width == 1001", "out_w == 777", "channels % 48 == 47", "span_h == 300"]
)
def test_an_equality_over_wide_ranges_is_met_by_moving_one_knob(text):
    space = Space(KERNELS["nn.max_pool2d"].signature, Limits())
    start = space.signature.defaults | {"height": 1001 if "span" in text else 1}
    found = solve(space.narrowed(text), start, Random(0))
    assert eval(text, {}, dict(found))
    assert sum(found[name] != start[name] for name in start) == 1
