"""The KD model through the Target interface, against a plain float64 computation."""

import tracemalloc

import numpy as np
import pytest

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.devices.zynq.kd import CATALOGUE, ZynqKd
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts

ALL = frozenset(defect.name for defect in CATALOGUE)


def case(kernel, x, weight=None, **given):
    """`x` and `weight` may be shapes, which get random values. A list is a per-filter input."""
    rng = np.random.default_rng(0)
    if isinstance(x, tuple):
        x = rng.uniform(-1, 1, (1, *x))
    if isinstance(weight, tuple):
        weight = rng.uniform(-1, 1, weight)
    inputs = {"x": np.asarray(x, np.float16)}
    if weight is not None:
        inputs["weight"] = np.asarray(weight, np.float32)
    inputs |= {n: np.array(v, np.float32) for n, v in given.items() if isinstance(v, list)}
    params = {name: value for name, value in given.items() if name not in inputs}
    if kernel == "dwconv":
        params["groups"] = inputs["x"].shape[1]
    signature = KERNELS[f"zynq.{kernel}"].signature
    return with_facts(signature, Case(signature.name, params, inputs))


def convolved(case):
    """The operator's result, one tap at a time."""
    get, groups = case.params.get, case.params.get("groups", 1)
    x, weight = (case.inputs[name].astype(np.float64) for name in ("x", "weight"))
    x = np.pad(x[0], [(0, 0), *((get(f"pad_{a}", 0),) * 2 for a in "hw")])
    starts_h, starts_w = (
        np.arange(0, size - (taps - 1) * get(f"dilation_{a}", 1), get(f"stride_{a}", 1))
        for a, size, taps in zip("hw", x.shape[1:], weight.shape[2:], strict=True)
    )
    y = np.zeros((len(weight), len(starts_h), len(starts_w)))
    for i, j in np.ndindex(weight.shape[2:]):
        seen = x[:, starts_h + i * get("dilation_h", 1)][:, :, starts_w + j * get("dilation_w", 1)]
        taps = weight[:, :, i, j].reshape(groups, -1, weight.shape[1])
        y += (taps @ seen.reshape(groups, weight.shape[1], -1)).reshape(y.shape)
    y *= np.reshape(case.inputs.get("scale", 1), (-1, 1, 1))
    y += np.reshape(case.inputs.get("bias", 0), (-1, 1, 1))
    return np.maximum(y, 0)[None] if get("relu") else y[None]


def verdict(defects, case):
    """One of right, wrong and refused, or the kind of fault."""
    try:
        outputs = ZynqKd(defects).run(case)
    except Refusal:
        return "refused"
    except Fault as fault:
        return fault.kind
    y, expected = outputs["y"], convolved(case)
    assert (y.dtype, y.shape) == (np.float16, expected.shape)
    # Quantising both operands to int8 costs about 1% of the largest output on this data.
    if not np.abs(y - expected).max() <= 0.03 * np.abs(expected).max():
        return "wrong"
    largest = float(np.abs(y).max())
    np.testing.assert_allclose(outputs["y.scale"], [largest / 127, 127 / largest], rtol=1e-6)
    return "right"


def jobs(case, defects=None):
    trace = {}
    ZynqKd(defects).run(case, trace)
    return trace["jobs"]


DEEP = ((2048, 1, 1), (8, 2048, 1, 1))  # the shallowest channel split
LAST_CHANNEL_ONLY = np.eye(1, 2049, 2048).reshape(1, 2049, 1, 1)
OVERRUN, LIMIT = "out-of-bounds", "hardware-limit"

# The defect, a case, and the verdict with that defect alone left in.
EXAMPLES = [
    ("stride-swap", case("conv", (1, 4, 4), (1, 1, 1, 1), stride_w=2), "wrong"),
    ("stride-swap", case("conv", (1, 2, 2), (1, 1, 1, 1), stride_h=2), OVERRUN),
    ("stride-swap", case("dwconv", (16, 4, 4), (16, 1, 1, 1), stride_h=2), "wrong"),
    ("dilation-w", case("conv", (1, 2, 3), (1, 1, 2, 2), dilation_w=2), "wrong"),
    ("dilation-w", case("conv", (2, 9, 9), (3, 2, 2, 2), dilation_h=6, dilation_w=4), "wrong"),
    ("bias-dropped", case("conv", (1, 1, 2), (1, 1, 1, 1), bias=[3], force_bn_fold=True), "wrong"),
    ("bias-dropped", case("conv", (1, 1, 2), (1, 1, 1, 1), scale=[3], force_bn_fold=True), "wrong"),
    ("zero-filters", case("conv", (1, 1, 1), [[[[0]]]], bias=[1]), "wrong"),
    ("capacity-zero", case("fc", (32769, 1, 1), (1, 32769, 1, 1)), "division-by-zero"),
    ("pack-large-group", case("conv", (4, 1, 1), (4098, 2, 1, 1), groups=2), "integer-overflow"),
    ("pack-empty", case("conv", (8, 1, 1), (3268, 2, 1, 1), groups=4), "division-by-zero"),
    ("pack-empty", case("conv", (10, 1, 1), (4325, 2, 1, 1), groups=5), OVERRUN),
    ("pack-capacity", case("conv", (256, 1, 1), (4224, 2, 1, 1), groups=128), LIMIT),
    ("scatter-rows", case("conv", (258, 2, 1), (129, 2, 1, 1), groups=129), "wrong"),
    ("concat-rows", case("conv", (1, 2, 1), (2049, 1, 1, 1)), "wrong"),
    ("cs-index", case("conv", *DEEP), OVERRUN),
    ("cs-index", case("conv", (2048, 1, 1), (1028, 2048, 1, 1)), "wrong"),
    ("cs-format", case("conv", *DEEP, bias=[9] * 8), "wrong"),
    ("cs-capacity", case("conv", (2048, 1, 1), (17, 2048, 1, 1), filter_cap=64), LIMIT),
    ("cs-remainder", case("conv", np.ones((1, 2049, 1, 1)), LAST_CHANNEL_ONLY), "wrong"),
    ("cs-kernel", case("conv", (2048, 1, 1), (8, 2048, 1, 3), pad_w=1), OVERRUN),
    ("cs-kernel", case("conv", (2048, 2, 1), (8, 2048, 2, 1), stride_h=2), "wrong"),
    ("cs-rows", case("conv", (2048, 2, 1), DEEP[1]), "wrong"),
    ("cs-scale", case("conv", *DEEP, scale=[2] * 8), "wrong"),
    ("cs-relu", case("conv", *DEEP, relu=True), "wrong"),
    ("cs-add-two", case("conv", (4095, 1, 1), (8, 4095, 1, 1), bias=[9] * 8, relu=True), "wrong"),
    ("dw-kernel-swap", case("dwconv", (2, 1, 2), (2, 1, 1, 2)), "wrong"),
    ("dw-pad-swap", case("dwconv", (2, 1, 1), (2, 1, 1, 1), pad_h=1), "wrong"),
    ("dw-dilation", case("dwconv", (2, 3, 4), (2, 1, 2, 2), dilation_h=2, dilation_w=3), "wrong"),
    ("dw-multiplier", case("dwconv", (2, 1, 1), (4, 1, 1, 1)), "wrong"),
    ("dw-filter-overflow", case("dwconv", (2, 3, 3), (2, 1, 3, 3)), OVERRUN),
    ("dw-size-wraps", case("dwconv", (1, 1, 65537), (1, 1, 1, 1)), "wrong"),
    (
        "dw-split-endless",
        case("dwconv", (2, 3, 43691), (2, 1, 3, 1), split=True),
        "integer-overflow",
    ),
    (
        "dw-split-output-size",
        case("dwconv", (32, 1, 4097), (32, 1, 1, 1), pad_h=1, pad_w=1, split=True),
        OVERRUN,
    ),
    ("dw-gather-rows", case("dwconv", (4, 2, 32769), (4, 1, 1, 1), split=True), "wrong"),
]
BEYOND_THE_HARDWARE = {"capacity-zero", "dw-size-wraps"}


@pytest.mark.parametrize(("name", "example", "alone"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_a_defect_shows_until_it_is_repaired(name, example, alone):
    assert verdict([name], example) == alone
    assert verdict(None, example) not in ("right", "refused")
    assert verdict([], example) == ("refused" if name in BEYOND_THE_HARDWARE else "right")


def test_every_defect_has_an_example():
    assert {name for name, *_ in EXAMPLES} == ALL


@pytest.mark.parametrize(
    "plain",
    [
        case("conv", (6, 5, 7), (10, 3, 3, 2), groups=2, pad_h=1, bias=[1] * 10, relu=True),
        case("conv", (3, 2, 2), (70, 3, 1, 2), column=8, filter_cap=96),
        case("fc", (5, 2, 3), (40, 5, 2, 3), column=2, filter_cap=16),
        case("dwconv", (16, 4, 5), (16, 1, 3, 3), pad_h=1, pad_w=1, scale=[-2] * 16),
    ],
)
def test_a_case_outside_every_trigger_is_right_and_asks_about_no_defect(plain):
    assert verdict(None, plain) == "right"
    model = ZynqKd()
    model.run(plain)
    assert not model.defects.consulted


def test_two_filters_are_packed_into_these_bytes():
    weight = np.reshape([1, -0.5, 0.1, 0.3], (2, 2, 1, 1))
    [job] = jobs(case("conv", (2, 1, 1), weight, bias=[0.1, -2]))
    expected = np.zeros(256, np.int8)
    expected[[0, 1, 16, 17]] = 127, -64, 42, 127
    np.testing.assert_array_equal(job["buffers"]["filter"], expected, strict=True)
    halves = job["buffers"]["scale_bias"].view(np.uint16).tolist()
    assert halves == [0x2E66, 0xC000] * 8 + [0x3C00, 0x34CC] * 8


def truncated(bits):
    """The float16 bits for these float32 bits, by range of exponent."""
    sign, exponent, mantissa = bits >> 31 << 15, (bits >> 23 & 0xFF) - 127, bits & 0x7FFFFF
    if exponent < -24:
        return sign
    if exponent < -14:
        return sign | (mantissa + 2**23) >> (-exponent - 1)
    if exponent <= 15:
        return sign | (exponent + 15) * 1024 + (mantissa >> 13)
    return sign | 0x7C00 + (mantissa >> 13 if exponent == 128 else 0)


def test_constants_are_truncated_to_float16_at_every_exponent():
    bits = [top << 23 | low for top in range(512) for low in (0, 0x1FFF, 0x555555, 0x7FFFFF)]
    example = case("scale", (len(bits), 1, 1), scale=[0] * len(bits))
    example.inputs["scale"].view(np.uint32)[:] = bits
    [job] = jobs(example)
    assert job["buffers"]["scale"].view(np.uint16).tolist() == [truncated(each) for each in bits]


def test_the_scale_pe_follows_the_channels_along_a_row():
    x = np.arange(3 * 2 * 19).reshape(1, 3, 2, 19)
    y = ZynqKd().run(case("scale", x, scale=[2, -1, 0.5], bias=[1, 0, -4]))["y"]
    np.testing.assert_array_equal(y[0], [2 * x[0, 0] + 1, -x[0, 1], x[0, 2] / 2 - 4])


def test_the_trace_is_complete_when_the_first_job_faults():
    trace = {}
    with pytest.raises(Fault, match="filter capacity"):
        ZynqKd().run(case("conv", (2048, 1, 1), (1024, 2048, 1, 1)), trace)
    assert [job["fields"]["image_channels"] for job in trace["jobs"]] == [1024, 1024]


@pytest.mark.parametrize("defects", [None, []])
def test_a_channel_split_of_several_groups_is_refused(defects):
    assert verdict(defects, case("conv", (2048, 1, 1), (2, 1024, 1, 1), groups=2)) == "refused"


@pytest.mark.parametrize(
    ("defects", "example", "expected"),
    [
        (["dw-kernel-swap"], case("dwconv", (1, 1, 30000), (1, 1, 1, 30000)), "invalid-job"),
        ([], case("dwconv", (1, 400, 400), (1, 1, 3, 3), dilation_h=99, dilation_w=99), "refused"),
        ([], case("dwconv", (131101, 1, 1), (131101, 1, 1, 1), split=True), "refused"),
    ],
)
def test_a_small_case_never_grows_huge(defects, example, expected):
    tracemalloc.start()
    try:
        assert verdict(defects, example) == expected
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_misspelt_defect_is_bad_usage():
    with pytest.raises(UsageError, match="stride-swap"):
        ZynqKd(["stride-swop"])
