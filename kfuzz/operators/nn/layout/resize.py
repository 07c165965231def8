"""Resizes an image, by its nearest pixel or bilinearly."""

import math
from functools import partial
from itertools import product

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected, Sizes, add_kernel, refs
from kfuzz.bounds import (
    FORMATS,
    NO_CLAMP,
    STEP_SETTINGS,
    allow_any_where,
    allowed_steps,
    codes_within,
    floats_between,
)
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.shared.dtypes import FLOAT32_ONLY, dtype_extras
from kfuzz.operators.nn.shared.fills import fill_image
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.variable_rank import (
    QUANTIZED_DTYPES,
    QUANTIZED_TYPES,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    SIZE,
    Array,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    Shape,
    TfliteNode,
    add_parts,
    knobs_of,
    view_knobs,
)

POSITION_ROUNDINGS = 4  # in float32: the ratio, the product, and an offset on each side of it
POSITION_ERROR = POSITION_ROUNDINGS * FORMATS["float32"].unit_roundoff
BLEND_ROUNDINGS = 8  # along each axis: a weight, its complement, a product and a sum
WEIGHT_BITS = 10  # of an integer kernel's fixed-point ratio, as in TensorFlow Lite
_SIZES = (("height", "out_h"), ("width", "out_w"))
_ONNX_MODES = {b"nearest": "nearest", b"linear": "bilinear"}
# For each kind of coordinates, how kfuzz rounds a position to its nearest pixel.
_ONNX_NEAREST_MODES = {
    b"asymmetric": b"floor",
    b"half_pixel": b"round_prefer_ceil",
    b"align_corners": b"round_prefer_ceil",
}
_TORCH_MODES = {
    ("nearest", "asymmetric"): 'mode="nearest"',
    ("nearest", "half_pixel"): 'mode="nearest-exact"',
    ("bilinear", "half_pixel"): 'mode="bilinear"',
    ("bilinear", "align_corners"): 'mode="bilinear", align_corners=True',
}
_TOSA_RULES = [
    "mode != 'nearest' or coordinates != 'asymmetric'",  # it has no floor
    "coordinates != 'align_corners' or (min(height, width) > 1 and min(out_h, out_w) > 1)",
    "height < 8 * out_h and width < 8 * out_w and max(out_h, out_w) <= 1024",
]


@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    y = _nearest(case) if case.params["mode"] == "nearest" else _bilinear(case, settings)
    return Expectation({"y": y})


def _nearest(case: CaseWithFacts) -> Expected:
    """Return the nearest pixels. Either neighbour passes near a tie, since the ratio is rounded."""
    x, coordinates, choices = case.inputs["x"], case.params["coordinates"], []
    for size, outputs in ((case.facts[a], case.facts[b]) for a, b in _SIZES):
        choices.append([refs.nearest_sources(size, outputs, coordinates)])
        # A power of two is an exact ratio. Libraries break the ties of align_corners both ways.
        if math.frexp(size / outputs)[0] != 0.5 or coordinates == "align_corners":
            choices[-1] += [
                refs.nearest_sources(size, outputs, coordinates, error)
                for error in (-POSITION_ERROR, POSITION_ERROR)
            ]
    candidates = [refs.pixels_at(x, rows, columns) for rows, columns in product(*choices)]
    values = np.array(candidates).astype(np.float64)
    if all(each.tobytes() == candidates[0].tobytes() for each in candidates):
        return Expected(candidates[0], clamp=NO_CLAMP)
    y = Expected(candidates[0], values.min(axis=0), values.max(axis=0))
    return allow_any_where(y, np.asarray(np.isnan(values).any(axis=0)))


def _bilinear(case: CaseWithFacts, settings: Settings) -> Expected:
    p, x = case.params, case.inputs["x"].astype(np.float64)
    dtype, arguments = case.facts["dtype"], (p["out_h"], p["out_w"], p["coordinates"])
    value = refs.bilinear(x, *arguments)
    # An error in a position moves the output by at most that share of the plane's range.
    spread: Array = np.ptp(x, axis=(2, 3), keepdims=True)
    if dtype not in FORMATS:
        drift = (p["out_h"] + p["out_w"] + 2) * 2.0 ** -(WEIGHT_BITS + 1)
        steps = allowed_steps(settings, 1) + drift * spread
        return codes_within(value, {"output_scale": 1, "output_zero_point": 0}, dtype, steps)
    output_format, largest = FORMATS[dtype], np.abs(x).max(axis=(2, 3), keepdims=True)
    drift = POSITION_ERROR * (sum(x.shape[2:]) + 2)
    error = drift * spread + BLEND_ROUNDINGS * (
        output_format.unit_roundoff * largest + output_format.tiny
    )
    y = floats_between(value, value - error, value + error, output_format)
    return allow_any_where(y, ~(2 * largest < output_format.largest))


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    attributes = {
        "mode": '"nearest"' if facts["mode"] == "nearest" else '"linear"',
        "coordinate_transformation_mode": f'"{facts["coordinates"]}"',
        "nearest_mode": '"floor"'
        if facts["coordinates"] == "asymmetric"
        else '"round_prefer_ceil"',
    }
    sizes = [facts[name] for name in ("batch", "channels", "out_h", "out_w")]
    return on_onnx.graph_lines(
        case, [on_onnx.node("Resize", ["x", "", "", "sizes"], "y", **attributes)], sizes=str(sizes)
    )


def _torch_call(case: CaseWithFacts) -> str:
    mode = _TORCH_MODES[case.params["mode"], case.params["coordinates"]]
    return f"F.interpolate(x, ({{out_h}}, {{out_w}}), {mode})"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    kind = "NearestNeighbor" if facts["mode"] == "nearest" else "Bilinear"
    operator = "RESIZE_NEAREST_NEIGHBOR" if facts["mode"] == "nearest" else "RESIZE_BILINEAR"
    options = f'"Resize{kind}Options", alignCorners={facts["coordinates"] == "align_corners"}, '
    options += f"halfPixelCenters={facts['coordinates'] == 'half_pixel'}"
    shape = tuple(facts[name] for name in ("batch", "out_h", "out_w", "channels"))
    lines = on_litert.operator_lines(
        case, operator, options, {"size": on_litert.int32_operand(shape[1:3])}, shape=shape
    )
    return ["x = x.transpose(0, 2, 3, 1)", *lines, "y = y.transpose(0, 3, 1, 2)"]


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    """Return the lines for RESIZE, whose output `i` is at `(i * step + offset) / unit`."""
    facts, scales, offsets, borders = case.facts, [], [], []
    for size, outputs in ((facts["height"], facts["out_h"]), (facts["width"], facts["out_w"])):
        unit, step, offset = 2 * outputs, 2 * size, 0
        if facts["coordinates"] == "half_pixel":
            offset = size - outputs
        elif facts["coordinates"] == "align_corners":
            unit, step = outputs - 1, size - 1
        scales += [unit, step]
        offsets.append(offset)
        borders.append((outputs - 1) * step + offset - (size - 1) * unit)
    shape = [facts[name] for name in ("batch", "out_h", "out_w", "channels")]
    return [
        f"inputs = [x.transpose(0, 2, 3, 1), {scales}, {offsets}, {borders}]",
        f'y = run("RESIZE", inputs, {shape}, ts.ResizeMode.{facts["mode"].upper()})',
        "y = y.transpose(0, 3, 1, 2)",
    ]


def _read_onnx(node: OnnxNode) -> Operation:
    x, y, given = node.shape(0), node.output_shape(), node.attributes
    if len(x) != 4 or x[:2] != y[:2]:
        raise LeftOut("it does not resize just the height and width of an NCHW image")
    mode = _ONNX_MODES.get(given.get("mode", b"nearest"))
    if mode is None or given.get("antialias"):
        raise LeftOut("it is neither plain nearest nor plain bilinear")
    coordinates = given.get("coordinate_transformation_mode", b"half_pixel")
    rounding = given.get("nearest_mode", b"round_prefer_floor")
    if node.opset < 11:  # which has neither attribute
        coordinates, rounding = b"asymmetric", b"floor"
    if coordinates == b"pytorch_half_pixel" and min(y[2:]) > 1:  # only one output would differ
        coordinates = b"half_pixel"
    if coordinates not in _ONNX_NEAREST_MODES or (
        mode == "nearest" and rounding != _ONNX_NEAREST_MODES[coordinates]
    ):
        raise LeftOut("it places its pixels in a way that kfuzz lacks")
    _check_scales(node, x, y)
    # The region and the extrapolation are for cropping, and the rest matter only to a cubic.
    node.ignore(1, "extrapolation_value", "cubic_coeff_a", "exclude_outside")
    params = {"out_h": y[2], "out_w": y[3], "mode": mode, "coordinates": coordinates.decode()}
    return "nn.resize2d", {"x": x}, params


def _check_scales(node: OnnxNode, x: Shape, y: Shape) -> None:
    """Leave out a layer whose scales are not the ratios of its sizes, as kfuzz's always are."""
    axes = node.attributes.get("axes", range(len(x)))
    scales, sizes = (1 if node.opset < 11 else 2), 3
    if node.has(sizes):
        node.ignore(scales, sizes)
    elif not all(
        math.isclose(x[axis] * scale, y[axis], rel_tol=1e-6)
        for axis, scale in zip(axes, node.constant(scales), strict=True)
    ):
        raise LeftOut("a scale does not give a whole number of pixels")


def _read_tflite(mode: str, node: TfliteNode) -> Operation:
    node.ignore(1)  # the output's size
    (_, out_h, out_w, _), given = node.output_shape(), node.attributes
    corners, centres = given.get("align_corners"), given.get("half_pixel_centers")
    if corners and centres:
        raise LeftOut("it places its pixels in a way that kfuzz lacks")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    params = {"out_h": out_h, "out_w": out_w, "mode": mode, "coordinates": coordinates}
    return "nn.resize2d", {"x": node.image(0)}, params


_UPSAMPLED = "channels == 64 and height == width == 28 and out_h == out_w == 56"
_LARGE = Sizes(
    lengths=["batch", "channels", "height", "width", "out_h", "out_w"],
    products=["height * width", "out_h * out_w", "outputs"],
    tiles={"channels": 16, "out_h": 8, "out_w": 8},
    real={_UPSAMPLED: _UPSAMPLED},
    independent=["batch", "channels"],
)

add_kernel(
    "nn.resize2d",
    summary="resize an image, by its nearest pixel or bilinearly",
    inputs={"x": ("dtype", ("batch", "channels", "height", "width"))},
    knobs={
        "dtype": QUANTIZED_DTYPES,
        **knobs_of(SIZE, "batch", "channels", "height", "width", "out_h", "out_w"),
        "mode": ("nearest", "bilinear"),
        "coordinates": ("asymmetric", "half_pixel", "align_corners"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={
        "outputs": "batch * channels * out_h * out_w",
        "work": "4 * outputs",
        "footprint": "batch * channels * max(height, out_h) * max(width, out_w)",
    },
    extras=dtype_extras(QUANTIZED_TYPES),
    oracle=oracle,
    settings=STEP_SETTINGS,
    sizes=_LARGE,
    strategy=standard.RESIZE,
    fill=fill_image,
    recipes=("uniform", "small", "position", "negative", "large"),
    bins=variable_rank_bins(
        QUANTIZED_DTYPES,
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
            "channels": ["channels == 1", *tail_bins("channels")],
            "batch": ["batch == 1", "batch > 1"],
        },
        crosses=[
            ("mode", "coordinates", "ratio"),
            ("mode", "channels", "dtype"),
            ("mode", "batch"),
        ],
        relations=["out_h < height or out_w < width", "out_h > height or out_w > width"],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=["int8"]),
        "torch": on_torch.binding(
            _torch_call, "coordinates != ('align_corners' if mode == 'nearest' else 'asymmetric')"
        ),
        **on_litert.bindings(
            _litert_lines,
            on_litert.NO_16_BIT_FLOATS,
            extras=QUANTIZED_TYPES,
            micro_rules=["mode == 'nearest' or dtype != 'int16'"],
        ),
        "tosa": on_tosa.binding(_tosa_lines, *_TOSA_RULES),
        "jax": on_jax.binding(
            'jax.image.resize(x, (*x.shape[:2], {out_h}, {out_w}), "{mode}", antialias=False)',
            "coordinates == 'half_pixel'",
        ),
    },
)
add_parts(
    "nn.resize2d",
    Parts(
        onnx={"Resize": _read_onnx},
        tflite={
            "RESIZE_BILINEAR": partial(_read_tflite, "bilinear"),
            "RESIZE_NEAREST_NEIGHBOR": partial(_read_tflite, "nearest"),
        },
        c=CStarter(
            "nn/layout/resize.c", [FLOAT32_ONLY, "mode == nearest", "coordinates == asymmetric"]
        ),
    ),
)
