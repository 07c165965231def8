"""Sums, means and maxima over any set of axes, and the place of a maximum along one."""

from functools import partial
from itertools import combinations

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.bounds import (
    accumulator_format,
    allow_any_where,
    linear_sums,
    selected,
    sum_bounds,
)
from kfuzz.operators.float_events import float_events, sum_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import near, ranked
from kfuzz.operators.nn.facts import FLOAT
from kfuzz.operators.nn.ranked import MAX_RANK
from kfuzz.operators.nn.settings import FLOAT_SETTINGS
from kfuzz.operators.terms import AxesOf, AxisOf, KnobTerm
from kfuzz.operators.window import FLAG
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.strategies import plain_data, shapes

_INPUTS = {"x": ("dtype", ("*shape",))}
_KNOBS: dict[str, KnobTerm] = {"shape": ranked.SHAPE, "axes": AxesOf("shape"), "keep_dims": FLAG}
_FACTS = {
    "terms": " * ".join(f"(shape{axis} if {axis} in axes else 1)" for axis in range(MAX_RANK)),
    "outputs": "prod(shape) // terms",
    "reduces_last": "axes[-1] == shape_len - 1",
}
_KEPT = {"keep": ["keep_dims", "not keep_dims"]}
_GROUPS: ranked.Groups = {
    **ranked.shape_groups(),
    **_KEPT,
    "axes": [
        f"shape_len == {rank} and axes == {list(axes)}"
        for rank in range(1, MAX_RANK + 1)
        for count in range(1, rank + 1)
        for axes in combinations(range(rank), count)
    ],
    "terms": ranked.row_bins("terms"),
    "tails": ranked.tail_bins("terms"),
    "inner": ranked.AXIS_GROUPS["inner"],
}
_CROSSES = [("tails", "dtype"), ("inner", "dtype"), ("inner", "tails"), ("keep", "rank")]
_MAXIMUM_EVENTS = {
    **ranked.SPECIAL_EVENTS,
    "negative_maximum": "data == 'negative'",
    "tied_maximum": "data == 'ties' and terms > 3",
}


@np.errstate(all="ignore")
def _sum(is_mean: bool, case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, terms = case.params, case.inputs["x"], case.facts["terms"]
    total = partial(np.sum, axis=tuple(p["axes"]), keepdims=p["keep_dims"])
    if x.dtype.name not in FORMATS:
        real = total(near.real_values(case, "x", "input")) / (terms if is_mean else 1)
        y = near.codes_near(real, p, x.dtype.name, near.steps_of(settings, 1))
        return Expectation({"y": allow_any_where(y, terms * 2 ** (8 * x.itemsize) >= 2**31)})
    sums = linear_sums(
        lambda each, one: np.asarray(total(each * one)), x, np.ones((), x.dtype), None
    )
    wide = accumulator_format(x.dtype, settings)
    y = sum_bounds(sums, FORMATS[x.dtype.name], wide, np.array(terms) if is_mean else None)
    return Expectation({"y": y}, float_events(x) | sum_events(sums.total, y))


def _maximum_events(x: Array, axes: tuple[int, ...]) -> dict[str, bool]:
    values = x.astype(np.float64)
    top = values.max(axis=axes, keepdims=True)
    return (float_events(x) if x.dtype.name in FORMATS else {}) | {
        "negative_maximum": bool((top < 0).any()),
        "tied_maximum": bool(((values == top).sum(axis=axes) > 1).any()),
    }


@np.errstate(all="ignore")
def _maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    top = np.asarray(x.astype(np.float64).max(axis=tuple(p["axes"]), keepdims=p["keep_dims"]))
    form = FORMATS.get(x.dtype.name)
    y = selected(top, form) if form else Expected(top.astype(x.dtype), clamp=NO_CLAMP)
    return Expectation({"y": y}, _maximum_events(x, tuple(p["axes"])))


@np.errstate(all="ignore")
def _argmax(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, along = case.inputs["x"], {"axis": case.params["axis"], "keepdims": case.params["keep_dims"]}
    form = FORMATS.get(x.dtype.name)
    ways = near.maybe_flushed(x, form) if form else [x]
    first, if_flushed = (np.asarray(each.argmax(**along)) for each in (ways[0], ways[-1]))
    # Libraries differ on a NaN.
    y = Expected(first.astype(np.int32))
    y = allow_any_where(y, np.isnan(ways[0]).any(**along) | (first != if_flushed))
    return Expectation({"y": y}, _maximum_events(x, (case.params["axis"],)))


for _name in ("sum", "mean"):
    ranked.add_ranked_kernel(
        f"nn.reduce_{_name}",
        summary=f"the {_name} over some axes",
        dtypes=ranked.QUANTIZED_DTYPES,
        inputs=_INPUTS,
        knobs=_KNOBS | ranked.quantized_knobs("input", "output"),
        facts=_FACTS,
        oracle=partial(_sum, _name == "mean"),
        settings=FLOAT_SETTINGS | near.STEPS,
        strategy=shapes.REDUCTION,
        fill=plain_data.fill_sum,
        groups=_GROUPS,
        crosses=_CROSSES,
        events=ranked.SPECIAL_EVENTS | {"judged_exactly": f"{FLOAT} and data == 'small'"},
        relations=["axes_len == shape_len"],
    )

ranked.add_ranked_kernel(
    "nn.reduce_max",
    summary="the maximum over some axes",
    dtypes=ranked.PLAIN_DTYPES,
    inputs=_INPUTS,
    knobs=_KNOBS,
    facts=_FACTS,
    oracle=_maximum,
    strategy=shapes.REDUCTION,
    fill=plain_data.fill_search,
    groups=_GROUPS,
    crosses=_CROSSES,
    events=_MAXIMUM_EVENTS,
    relations=["axes_len == shape_len"],
)

ranked.add_ranked_kernel(
    "nn.argmax",
    summary="the index of the first maximum along an axis",
    dtypes=ranked.PLAIN_DTYPES,
    inputs=_INPUTS,
    knobs={"shape": ranked.SHAPE, "axis": AxisOf("shape"), "keep_dims": FLAG},
    facts=ranked.AXIS_FACTS | {"y_dtype": "'int32'"},
    oracle=_argmax,
    strategy=shapes.ROWS,
    fill=plain_data.fill_search,
    groups=ranked.AXIS_GROUPS | _KEPT,
    crosses=_CROSSES,
    events=_MAXIMUM_EVENTS,
)
