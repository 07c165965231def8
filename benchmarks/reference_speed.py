"""Times the references and a C loop nest on the largest case of the vendor's test."""

import ctypes
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kfuzz.core.case import Array
from kfuzz.refs import Axis, Window, pooling_avg_bf16, pooling_avg_int8
from kfuzz.refs.formats import BFLOAT16

SHAPE, KERNEL, PAD, SHIFT = (3, 210, 640), 5, 2, 9
WINDOW = Window(Axis(KERNEL), Axis(KERNEL, pad_before=PAD, pad_after=PAD))


def _ratio(loop: Callable[..., None], x: Array, weight: Array, ours: Callable[[], Array]) -> float:
    y = np.empty_like(ours())
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (x, weight, y)]

    def theirs() -> None:
        loop(*pointers, *SHAPE, KERNEL, PAD, SHIFT)

    theirs()
    assert y.tobytes() == ours().tobytes()
    rounds = [[timeit.timeit(each, number=1) for each in (theirs, ours)] for _ in range(9)]
    return float(np.divide(*np.median(rounds, axis=0)))


def ratios() -> dict[str, float]:
    """Return each reference's speed, relative to C."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("loop_nest.c"), Path(folder, "loop_nest.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True)
        library = ctypes.CDLL(str(built))
    rng = np.random.default_rng(1)
    shapes = (1, *SHAPE), (1, SHAPE[0], KERNEL, KERNEL)
    x, weight = (
        rng.integers(0, 256, shapes[0], np.uint8),
        rng.integers(-128, 128, shapes[1], np.int8),
    )
    a, b = (rng.standard_normal(shape).astype(BFLOAT16) for shape in shapes)
    return {
        "uint8": _ratio(
            library.depthwise_u8,
            x,
            weight,
            lambda: pooling_avg_int8(x, weight, WINDOW, rshift=SHIFT),
        ),
        "bf16": _ratio(library.depthwise_bf16, a, b, lambda: pooling_avg_bf16(a, b, WINDOW)),
    }
