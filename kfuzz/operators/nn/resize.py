"""Resizes an image, by its nearest pixel or bilinearly."""

import math
from itertools import product

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.oracle import NO_CLAMP, Expectation, Expected
from kfuzz.operators.bounds import allow_any_where
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import near, ranked
from kfuzz.operators.window import SIZE, knobs_of
from kfuzz.refs import resize
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.strategies import plain_data, shapes

POSITION_ROUNDINGS = 4  # in float32: the ratio, the product, and an offset on each side of it
BLEND_ROUNDINGS = 8  # along each axis: a weight, its complement, a product and a sum
WEIGHT_BITS = 10  # of an integer kernel's fixed-point ratio, as in TensorFlow Lite
_SIZES = (("height", "out_h"), ("width", "out_w"))


@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    y = _nearest(case) if case.params["mode"] == "nearest" else _bilinear(case, settings)
    return Expectation({"y": y})


def _nearest(case: CaseWithFacts) -> Expected:
    """On the border between two pixels, a ratio that was rounded may lead to either."""
    x, choices = case.inputs["x"], []
    for size, outputs in ((case.facts[a], case.facts[b]) for a, b in _SIZES):
        sources, on_border = resize.nearest_sources(size, outputs, case.params["coordinates"])
        # A power of two is an exact ratio. Libraries break the ties of align_corners both ways.
        is_power = math.frexp(size / outputs)[0] == 0.5
        is_exact = is_power and case.params["coordinates"] != "align_corners"
        choices.append([sources, (sources - (on_border & (not is_exact))).clip(min=0)])
    ways = [x[:, :, rows][..., columns] for rows, columns in product(*choices)]
    values = np.array(ways).astype(np.float64)
    if all(each.tobytes() == ways[0].tobytes() for each in ways):
        return Expected(ways[0], clamp=NO_CLAMP)
    y = Expected(ways[0], values.min(axis=0), values.max(axis=0))
    return allow_any_where(y, np.asarray(np.isnan(values).any(axis=0)))


def _bilinear(case: CaseWithFacts, settings: Settings) -> Expected:
    p, x = case.params, case.inputs["x"].astype(np.float64)
    dtype, arguments = case.facts["dtype"], (p["out_h"], p["out_w"], p["coordinates"])
    value = resize.bilinear(x, *arguments)
    # An error in a position moves the output by at most that share of the plane's range.
    spread: Array = np.ptp(x, axis=(2, 3), keepdims=True)
    if dtype not in FORMATS:
        drift = (p["out_h"] + p["out_w"] + 2) * 2.0 ** -(WEIGHT_BITS + 1)
        steps = near.steps_of(settings, 1) + drift * spread
        return near.codes_near(value, {"output_scale": 1, "output_zero_point": 0}, dtype, steps)
    form, largest = FORMATS[dtype], np.abs(x).max(axis=(2, 3), keepdims=True)
    drift = POSITION_ROUNDINGS * FORMATS["float32"].unit * (sum(x.shape[2:]) + 2)
    error = drift * spread + BLEND_ROUNDINGS * (form.unit * largest + form.tiny)
    y = near.floats_between(value, value - error, value + error, form)
    return allow_any_where(y, ~(2 * largest < form.largest))


ranked.add_ranked_kernel(
    "nn.resize2d",
    summary="resize an image, by its nearest pixel or bilinearly",
    dtypes=ranked.QUANTIZED_DTYPES,
    inputs={"x": ("dtype", ("batch", "channels", "height", "width"))},
    knobs={
        **knobs_of(SIZE, "batch", "channels", "height", "width", "out_h", "out_w"),
        "mode": ("nearest", "bilinear"),
        "coordinates": ("asymmetric", "half_pixel", "align_corners"),
    },
    facts={
        "outputs": "batch * channels * out_h * out_w",
        "work": "4 * outputs",
        "footprint": "batch * channels * max(height, out_h) * max(width, out_w)",
    },
    oracle=oracle,
    settings=near.STEPS,
    strategy=shapes.RESIZE,
    fill=plain_data.fill_image,
    recipes=("uniform", "small", "position", "negative", "large"),
    groups={
        "mode": ["mode == 'nearest'", "mode == 'bilinear'"],
        "coordinates": [
            f"coordinates == {e!r}" for e in ("asymmetric", "half_pixel", "align_corners")
        ],
        "ratio": [
            text.format(size=size, out=out)
            for size, out in _SIZES
            for text in (
                *("{size} == 1 < {out}", "{out} == 1 < {size}", "{out} == {size} > 1"),
                *(
                    "{out} == 2 * {size} > 2",
                    "1 < {out} < {size}",
                    "{out} > {size} and {out} % {size} != 0",
                ),
            )
        ],
        "channels": ["channels == 1", *ranked.tail_bins("channels")],
        "batch": ["batch == 1", "batch > 1"],
    },
    crosses=[("mode", "coordinates", "ratio"), ("mode", "channels", "dtype"), ("mode", "batch")],
    relations=["out_h < height or out_w < width", "out_h > height or out_w > width"],
)
