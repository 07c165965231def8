"""Element-wise operators of two tensors, which broadcast as in NumPy."""

from functools import partial
from itertools import product

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.limits import Rule
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.bounds import selected
from kfuzz.operators.float_events import float_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import formats, near, ranked
from kfuzz.operators.nn.facts import FLOAT
from kfuzz.operators.nn.products import CLAMPS
from kfuzz.operators.nn.ranked import MAX_RANK, QUANTIZED
from kfuzz.operators.terms import ListOf, Values
from kfuzz.operators.window import SIZE
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.strategies import plain_data, shapes

_SHAPE = ListOf(SIZE, length=range(MAX_RANK + 1), from_end=True)
# Each axis of both inputs, counted from the end. One that an input lacks reads as 1.
_AXES = [(f"a_shape_{i}", f"b_shape_{i}") for i in range(1, MAX_RANK + 1)]
_BROADCAST = Rule(
    "shapes-broadcast",
    " and ".join(f"({a} == {b} or {a} == 1 or {b} == 1)" for a, b in _AXES),
    enforced=False,
)
_FACTS = {
    "rank": "max(a_shape_len, b_shape_len)",
    "row": "max(a_shape_1, b_shape_1)",  # the output's last axis
    "outputs": " * ".join(f"max({a}, {b})" for a, b in _AXES),
    "a_elements": "prod(a_shape)",
    "b_elements": "prod(b_shape)",
    "a_is_broadcast": "a_elements < outputs",
    "b_is_broadcast": "b_elements < outputs",
    "work": "outputs",
    "footprint": "outputs",
}
_GROUPS: ranked.Groups = {
    "rank": [f"rank == {rank}" for rank in range(MAX_RANK + 1)],
    "row": ranked.row_bins("row"),
    "tails": ranked.tail_bins("row"),
    "broadcast": [
        "not a_is_broadcast and not b_is_broadcast",
        *(f"prod({name}_shape) == 1 and outputs > 1" for name in "ab"),
        *(f"{name}_is_broadcast and prod({name}_shape) > 1" for name in "ab"),
        "a_is_broadcast and b_is_broadcast",
    ],
    "broadcast axis": [
        f"{one} == 1 and {other} > 1 and prod({one[:-2]}) > 1"
        for pair in _AXES
        for one, other in (pair, pair[::-1])
    ],
    "ranks": [
        "a_shape_len < b_shape_len",
        "a_shape_len > b_shape_len",
        "a_shape_len == 0",
        "b_shape_len == 0",
    ],
}
_add_binary = partial(
    ranked.add_ranked_kernel,
    inputs={"a": ("dtype", ("*a_shape",)), "b": ("dtype", ("*b_shape",))},
    facts=_FACTS,
    groups=_GROUPS,
    crosses=[
        ("broadcast", "dtype"),
        ("broadcast", "tails"),
        ("tails", "dtype"),
        ("broadcast", "rank"),
    ],
    events=ranked.SPECIAL_EVENTS,
    relations=["a_is_broadcast or b_is_broadcast", "a_shape_len != b_shape_len"],
    in_place="not a_is_broadcast and a_shape_len >= b_shape_len",
    strategy=shapes.BINARY,
    fill=plain_data.fill_parts,
)


@np.errstate(all="ignore")
def _arithmetic(operation: np.ufunc, case: CaseWithFacts, settings: Settings) -> Expectation:
    p, a, b = case.params, case.inputs["a"], case.inputs["b"]
    if a.dtype.name not in FORMATS:
        real = operation(near.real_values(case, "a", "a"), near.real_values(case, "b", "b"))
        steps = near.steps_of(settings, near.UNDER_ONE_STEP)
        return Expectation({"y": near.codes_near(real, p, a.dtype.name, steps)})
    form, clamp = FORMATS[a.dtype.name], CLAMPS[p["activation"]] or (-np.inf, np.inf)
    operands = product(near.maybe_flushed(a, form), near.maybe_flushed(b, form))
    # float64 has over twice the digits, so rounding its result again gives the nearest.
    results = np.array([operation(*each) for each in operands]).clip(*clamp)
    y = near.floats_between(results[0], results.min(axis=0), results.max(axis=0), form)
    return Expectation({"y": y}, float_events(a))


@np.errstate(all="ignore")
def _choice(operation: np.ufunc, case: CaseWithFacts, settings: Settings) -> Expectation:
    a, b = case.inputs["a"], case.inputs["b"]
    if a.dtype.name not in FORMATS:
        return Expectation({"y": Expected(np.asarray(operation(a, b)), clamp=NO_CLAMP)})
    value = np.asarray(operation(a.astype(np.float64), b.astype(np.float64)))
    return Expectation({"y": selected(value, FORMATS[a.dtype.name])}, float_events(a))


_INT16 = "dtype == 'int16'"
for _name, _operation in {"add": np.add, "sub": np.subtract, "mul": np.multiply}.items():
    _add_binary(
        f"nn.{_name}",
        summary=f"{_operation.__name__} two tensors, which broadcast",
        dtypes=ranked.QUANTIZED_DTYPES,
        knobs={
            "a_shape": _SHAPE,
            "b_shape": _SHAPE,
            **ranked.quantized_knobs("a", "b", "output"),
            **formats.clamp_knobs(QUANTIZED, _INT16, "False"),
            "activation": Values(formats.ACTIVATION.values, when=FLOAT),
        },
        extras={"activation": formats.FUSED},
        rules=[_BROADCAST, *formats.clamp_rules(_INT16, "False")],
        oracle=partial(_arithmetic, _operation),
        settings=near.STEPS,
    )
for _operation in (np.minimum, np.maximum):
    _add_binary(
        f"nn.{_operation.__name__}",
        summary=f"the {_operation.__name__} of two tensors, which broadcast",
        dtypes=ranked.PLAIN_DTYPES,
        knobs={"a_shape": _SHAPE, "b_shape": _SHAPE},
        rules=[_BROADCAST],
        oracle=partial(_choice, _operation),
    )
