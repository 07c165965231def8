"""The cases of cvimath's depthwise_reshape_same.cpp: the eight it runs, and the sweep it skips."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from helpers import BF16

import kfuzz

EIGHT = [
    (210, 640, 1, "uint8"),
    (36, 11, 3, "uint8"),
    (24, 29, 3, "uint8"),
    (480, 53, 3, "bfloat16"),
    (480, 61, 3, "int8"),
    (24, 17, 3, "uint8"),
    (48, 65, 3, "bfloat16"),
    (48, 63, 3, "int8"),
]
SWEEP = list(
    product((24, 96, 120, 480), (16, 17, 19, 23, 128, 256), (3, 4), ("int8", "uint8", "bfloat16"))
)


def vendor_case(height, width, stride, dtype, rshift):
    def data(shape, period, types):
        i = np.arange(np.prod(shape)).reshape(shape)
        if dtype == "bfloat16":
            return i.astype(types[1])
        return (i % period * (-1) ** i).astype(types[0])

    inputs = {
        "x": data((1, 3, height, width), 10, (dtype, BF16)),
        "weight": data((1, 3, 5, 5), 5, (np.int8, BF16)),
        "bias": data((3,), 15, (np.int16, np.float32)),
    }
    params = {"pad_left": 2, "pad_right": 2, "stride_h": stride, "rshift": rshift}
    return kfuzz.Case("cv18xx.depthwise_same", params, inputs)


@cache
def expected(*shape_and_shift):
    return kfuzz.evaluate(vendor_case(*shape_and_shift))["y"].tobytes()


def outcomes(target, shapes):
    """None where the target agrees with the reference, or else its reason for refusing."""
    for shape in shapes:
        # The vendor's shift of 0 saturates nearly every output, so 6 is tried too.
        for rshift in (0, 6) if shape in EIGHT else (6,):
            case = vendor_case(*shape, rshift)
            try:
                y = kfuzz.evaluate(case, target, fix="packing-no-capacity-check")["y"]
            except kfuzz.Refusal as refusal:
                yield shape, str(refusal)
            else:
                assert y.tobytes() == expected(*shape, rshift), shape
                yield shape, None


def refusals(target, shapes):
    return {shape: reason for shape, reason in outcomes(target, shapes) if reason}


@pytest.mark.parametrize("prefix", ["", "sophgo-"])
def test_agrees_or_is_refused_for_a_reason(prefix, request):
    if prefix:
        request.getfixturevalue("simulator")
    assert len(SWEEP) == 144
    assert refusals(f"{prefix}cv183x", EIGHT) == {}
    too_large = refusals(f"{prefix}cv183x", SWEEP)
    assert set(too_large) == {(480, 256, 3, "bfloat16")}  # 50 rows in and 16 out, of 512 bytes
    on_eight_lanes = refusals(f"{prefix}cv181x", EIGHT)
    assert EIGHT[0] in on_eight_lanes
    assert all("lane" in reason for reason in (too_large | on_eight_lanes).values())
    assert set(refusals(f"{prefix}cv180x", EIGHT)) == set(EIGHT)
