"""The baselines: two random tests that an engineer would write without kfuzz.

Both draw from the ranges that the vendor's depthwise test has before it pins them, and leave out
cases that the device cannot run. They use the same reference, oracle and target as kfuzz does.
"""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.space.space import Space

Between = Callable[[int, int], int]
Check = Callable[[CaseWithFacts], None]


def _point(space: Space, between: Between) -> Facts | None:
    def choose(*options: Any) -> Any:
        return options[between(0, len(options) - 1)]

    ranges: dict[str, Callable[[], Any]] = {
        "dtype": lambda: choose("int8", "uint8", "bfloat16"),
        "batch": lambda: between(1, 5),
        "channels": lambda: between(1, 96),
        "groups": lambda: choose(1, 1, 2, 3, 4),
        "group_channels": lambda: between(1, 96 // point["groups"]),
        "group_filters": lambda: between(1, 96 // point["groups"]),
        "height": lambda: between(3, 32),
        "width": lambda: between(6, 35),
        "rshift": lambda: between(0, 31),
        "mode": lambda: choose("max", "avg"),
        **dict.fromkeys(("has_bias", "has_scale", "relu"), lambda: choose(False, True)),
        **dict.fromkeys(("kernel_h", "kernel_w"), lambda: between(1, 7)),
        **dict.fromkeys(("dilation_h", "dilation_w"), lambda: between(1, 4)),
    }
    point: Facts = {}
    free = {name for name, values in space.allowed.items() if len(values) > 1}
    for name in filter(free.__contains__, ranges):
        point[name] = ranges[name]()
    for a, pads in (("h", ("pad_top", "pad_bottom")), ("w", ("pad_left", "pad_right"))):
        kernel = point[f"kernel_{a}"]
        point[f"stride_{a}"] = between(1, kernel)
        for name in filter(free.__contains__, (*pads, f"pad_{a}", f"ins_{a}", f"ins_last_{a}")):
            point[name] = between(0, kernel - 1)
    facts = space.facts(point)
    return facts if space.admits(facts) else None


def _case(
    space: Space, facts: Facts, tensor: Callable[[np.dtype, tuple[int, ...]], Array]
) -> CaseWithFacts:
    inputs = {
        name: tensor(DTYPES[spec.dtype_at(facts)].numpy, spec.shape_at(facts))
        for name, spec in space.signature.inputs.items()
        if spec.present(facts)
    }
    return space.signature.case(facts, inputs)


def uniform(space: Space, run_seed: int, cases: int, check: Check) -> None:
    """Draw integers from their whole range and floats from [-5, 5], as the vendor's test does."""
    choices, rng = Random(run_seed), np.random.default_rng(run_seed)

    def tensor(dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        return rng.uniform(-5, 5, shape).astype(dtype)

    while cases:
        if facts := _point(space, choices.randint):
            check(_case(space, facts, tensor))
            cases -= 1


def hypothesis_arrays(space: Space, run_seed: int, cases: int, check: Check) -> None:
    @seed(run_seed)
    @settings(
        max_examples=cases,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def test(data: st.DataObject) -> None:
        def tensor(dtype: np.dtype, shape: tuple[int, ...]) -> Array:
            if dtype.kind in "iu":
                return data.draw(arrays(dtype, shape))
            # The CV18xx defines a result for every float. The Zynq oracle needs finite ones.
            special = space.signature.name.startswith("cv18xx")
            values = st.floats(width=32) if special else st.floats(-5, 5, width=32)
            with np.errstate(all="ignore"):
                return data.draw(arrays(np.float32, shape, elements=values)).astype(dtype)

        facts = _point(space, lambda low, high: data.draw(st.integers(low, high)))
        assume(facts)
        assert facts is not None
        check(_case(space, facts, tensor))

    test()
