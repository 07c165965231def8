"""Programs that the docs of 0.2 print in full still give the results that those docs state."""

import numpy as np
import pytest

from kfuzz.operators.bounds import bounded, linear_sums
from kfuzz.refs.nn_formats import FORMATS


@pytest.mark.parametrize(
    ("accumulator", "low", "high"), [("float16", 2048, 2052), ("float32", 2050, 2050)]
)
def test_the_program_on_the_tolerances_page(accumulator, low, high):
    row, column = np.float16([2048, 1, 1]), np.float16([[1], [1], [1]])
    sums = linear_sums(lambda a, b: a.astype(float) @ b.astype(float), row, column, None)
    y = bounded(sums, FORMATS["float16"], FORMATS[accumulator])
    assert (y.low.tolist(), y.high.tolist()) == ([low], [high])
