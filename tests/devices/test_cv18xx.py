"""The CV18xx model through the Target interface, and Sophgo's simulator on the same cases."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.devices.cv18xx import CATALOGUE, HOST_DEFECTS, Cv18xx
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts
from kfuzz.targets.guard import Guarded
from kfuzz.targets.sophgo import Simulator

BF16 = ml_dtypes.bfloat16
ONE = 0x3F80
UNIT = (2**31 - 1, 0)  # the scale nearest to 1
ALL = frozenset(defect.name for defect in CATALOGUE)


def case(kernel, x, weight=None, bias=None, scale=None, **params):
    """`x` may be a shape, for 1, 2, 3, ... and `weight` a kernel size, for ones.

    `scale` is the multiplier and the shift of one channel.
    """
    if isinstance(x, tuple):
        x = np.arange(1, np.prod(x) + 1).astype(np.int8).reshape(1, *x)
    if isinstance(weight, tuple):
        weight = np.ones((1, x.shape[1], *weight), BF16 if x.dtype == BF16 else np.int8)
    given = {"a" if kernel == "mul" else "x": x, "weight": weight, "bias": bias}
    if scale:
        given |= {"multiplier": np.int32(scale[:1]), "rshift": np.int8(scale[1:])}
    inputs = {name: array for name, array in given.items() if array is not None}
    signature = KERNELS[f"cv18xx.{kernel}"].signature
    return with_facts(signature, Case(signature.name, params, inputs))


def row(*bits):
    return np.array(bits, np.uint16).view(BF16).reshape(1, 1, 1, -1)


def outcome(target, case, trace=None):
    """The output as a flat list, with a bf16 as its bits, or else the kind of failure."""
    try:
        y = target.run(case, trace)["y"]
    except Refusal:
        return "refused"
    except Fault as fault:
        return fault.kind
    return (y.view(np.uint16) if y.dtype == BF16 else y).ravel().tolist()


@pytest.fixture
def sophgo(simulator):
    made = []

    def make(chip, defects=None):
        made.append(Guarded(Simulator(CHIPS[chip], defects)))
        return made[-1]

    yield make
    for target in made:
        target.reset()


def model(chip, defects=None):
    return Cv18xx(CHIPS[chip], defects)


@pytest.fixture(params=["model", "simulator"])
def either(request):
    return model if request.param == "model" else request.getfixturevalue("sophgo")


# The defect, the chip, the case, and its outcome as shipped and as repaired.
EXAMPLES = [
    (
        "bf16-fill-integer",
        "cv183x",
        case("depthwise", row(0), (1, 1), pad_left=1, ins_fp=ONE),
        [0x467E, 0],
        [ONE, 0],
    ),
    (  # 257 is no bf16, yet a bias of -257 cancels it exactly
        "bf16-fill-integer",
        "cv181x",
        case("depthwise", row(0), (1, 1), np.float32([-257]), pad_left=1, ins_fp=257),
        [0, 0xC380],
        [0xC380, 0xC380],
    ),
    ("max-pool-floor", "cv183x", case("max_pool", (1, 1, 2), kernel_w=2, ins_val=5), [5], [2]),
    (
        "bf16-fill-integer",
        "cv180x",
        case("conv", row(0), (1, 1), pad_left=1, ins_fp=ONE),
        [0x467E, 0],
        [ONE, 0],
    ),
    (  # 98 * 337 * 255 * 255 - 32003 is 2**31 - 1
        "rounding-carry-wraps",
        "cv183x",
        case(
            "depthwise",
            np.full((1, 1, 14, 85), 255, np.uint8),
            bias=np.int16([-32003]),
            **{"kernel_h": 98, "kernel_w": 337, "ins_h": 6, "ins_last_h": 6, "ins_w": 3},
            **{"ins_val": -1, "weight_const": 255, "rshift": 1},
        ),
        [-128],
        [127],
    ),
    (
        "min-pool-bf16-as-bytes",
        "cv182x",
        case("min_pool", row(0x4000, ONE), kernel_w=2),
        [0x6400],
        [ONE],
    ),
    (
        "per-channel-dilation-ignored",
        "cv181x",
        case("depthwise_per_channel", (1, 1, 3), (1, 2), scale=UNIT, dilation_w=2),
        [3],
        [4],
    ),
    (
        "per-channel-constant-signed",
        "cv180x",
        case("depthwise_per_channel", (1, 1, 1), scale=(2**30, 0), weight_const=200),
        [-28],
        [100],
    ),
    (
        "silent-truncation",
        "cv183x",
        case("depthwise", (1, 1, 17), (1, 1), stride_w=16),
        [1, 1],
        "refused",
    ),
    (
        "illegal-aborts",
        "cv182x",
        case("depthwise", (1, 1, 1), (1, 1), stride_w=32),
        "crash",
        "refused",
    ),
    (
        "illegal-dropped",
        "cv181x",
        case("depthwise", (1, 1, 1), (1, 1), stride_w=32),
        "dropped",
        "refused",
    ),
    (
        "mul-check-ignored",
        "cv181x",
        case("mul", (1, 1, 1), b_const=1, multiplier=1, relu=True, out_dtype="int16"),
        "crash",
        "refused",
    ),
    *(
        (defect, "cv183x", case(f"depthwise_{packing}", x, kernel, **params), shipped, repaired)
        for defect, packing, x, kernel, params, shipped, repaired in [
            ("packing-no-capacity-check", "same", (1, 37, 443), (1, 1), {}, "crash", "refused"),
            ("packing-no-capacity-check", "same", (1, 4073, 1), (1, 1), {}, "crash", "refused"),
            ("packing-no-kernel-check", "same", (1, 1, 1), (1, 3), {}, "crash", "refused"),
            ("packing-no-kernel-check", "same", (1, 1, 1), (2, 1), {}, [], "refused"),
            ("packing-unaligned-strides", "same", (1, 1, 1), (1, 1), {"eu_align": 0}, "crash", [1]),
            ("same-pad-band-stride", "same_pad", (2, 2, 1), (2, 1), {}, [3, 5], [3, 7]),
            (
                "same-pad-band-stride",
                "same_pad",
                (1, 3, 1),
                (1, 1),
                {"stride_h": 2},
                [1, 2],
                [1, 3],
            ),
            ("same-pad-assert", "same_pad", (1, 2, 1), (1, 1), {"stride_h": 2}, "crash", "refused"),
        ]
    ),
]
examples = pytest.mark.parametrize(
    ("defect", "chip", "example", "shipped", "repaired"), EXAMPLES, ids=[e[0] for e in EXAMPLES]
)


@examples
def test_a_defect_needs_no_other_and_has_its_own_repair(defect, chip, example, shipped, repaired):
    assert outcome(model(chip), example) == shipped
    assert outcome(model(chip).keeping([defect]), example) == shipped
    assert outcome(model(chip, ALL - {defect}), example) == repaired
    mended = model(chip, ())
    assert outcome(mended, example) == repaired
    assert mended.defects.consulted == {defect}


@examples
def test_the_simulator_shows_each_defect(sophgo, defect, chip, example, shipped, repaired):
    assert outcome(sophgo(chip), example) == shipped
    packing_mended = sophgo(chip, ())
    expected = repaired if defect in HOST_DEFECTS else shipped
    assert (
        outcome(packing_mended, example) == outcome(packing_mended.modelled_by, example) == expected
    )


@pytest.mark.parametrize(
    ("defects", "packed"), [(None, [3, 5, 7, 104]), (ALL - {"packing-overread"}, [3, 5, 7, 4])]
)
def test_only_garbage_rows_show_the_overread(either, defects, packed):
    trace = {}
    example = case("depthwise_same", (2, 2, 1), (2, 1))
    assert outcome(either("cv183x", defects), example, trace) == [3, 7]
    assert trace["packed_y"].ravel().tolist() == packed


def test_the_plan_is_traced_even_if_it_cannot_run():
    trace = {}
    assert outcome(model("cv183x"), case("depthwise_same", (1, 1, 1), (1, 3)), trace) == "crash"
    assert trace["plan"]["output_shape"] == [1, 1, 1, 2**32 - 1]


def test_a_band_may_fill_its_lane(either):
    example = case("depthwise_same", (1, 37, 442), (1, 1))
    assert outcome(either("cv183x", ()), example) == example.inputs["x"].ravel().tolist()


@pytest.mark.parametrize("unpack", ["skip", "reload"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, BF16])
@pytest.mark.parametrize(("kernel", "height"), [("depthwise_same", 12), ("depthwise_same_pad", 11)])
def test_a_repaired_packing_is_a_plain_depthwise(either, kernel, height, dtype, unpack):
    rng, bf16 = np.random.default_rng(0), dtype is BF16
    x = rng.integers(0, 128, (1, 3, height, 7)).astype(dtype)
    weight = rng.integers(-9, 9, (1, 3, 5, 3)).astype(BF16 if bf16 else np.int8)
    bias = rng.integers(-999, 999, 3).astype(np.float32 if bf16 else np.int16)
    params = {"stride_h": 2, "pad_left": 2, "rshift": 6}
    packed = case(kernel, x, weight, bias, unpack=unpack, **params)
    plain = outcome(model("cv182x"), case("depthwise", x, weight, bias, **params))
    assert len(set(plain)) > 20
    assert outcome(either("cv182x", ()), packed) == plain


@pytest.mark.parametrize("shape", [(1, 64, 513), (1, 4064, 1)])
def test_an_output_too_large_to_reload_can_still_be_skipped(shape):
    skip, reload = (case("depthwise_same", shape, (1, 1), unpack=way) for way in ("skip", "reload"))
    assert outcome(model("cv183x"), skip) == skip.inputs["x"].ravel().tolist()
    assert outcome(model("cv183x"), reload) == "refused"


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((0x3F81, 0x3B80, 0xB080), 0x3F81),  # to nearest, the sum would give 0x3F82
        ((0x3F81, 0x3B80, 0x8080), 0x3F81),  # likewise, with a term that even float64 loses
        ((0x4B80, ONE, 0xCB80), 0),  # the order of the taps matters
        ((0x4B80, 0xCB80, ONE), ONE),
        ((0x0081, 0x8080, 0x0080), 0x0080),  # a subnormal partial sum is flushed
        ((0x7F7F, 0x7F7F, 0xFF7F, 0xFF7F), 0x7F7F),  # overflow sticks
        ((0xFF80,), 0x7F7F),
        ((0xFF7F,), 0xFF7F),
    ],
)
@pytest.mark.parametrize("height", [1, 600])  # few outputs and many are summed differently
def test_bf16_sums(either, x, y, height):
    example = case("depthwise", row(*x).repeat(height, axis=2), (1, len(x)))
    assert outcome(either("cv183x"), example) == [y] * height


def test_the_8bit_accumulator_wraps(either):
    x = np.full((1, 1, 100, 100), 255, np.uint8)
    window = {"kernel_h": 199, "kernel_w": 199, "ins_h": 1, "ins_w": 1, "ins_val": -1}
    example = case("depthwise", x, bias=np.int16([0]), weight_const=255, rshift=24, **window)
    assert outcome(either("cv180x"), example) == [round((199**2 * 255**2 - 2**32) / 2**24)]


UNSIGNED = np.ones((1, 1, 1, 1), np.uint8)
SILENT = "silent"  # an output comes back
# A case that is illegal on every chip, and its outcome on cv183x, cv182x, and the other two.
ILLEGAL = {
    "stride": (case("max_pool", (1, 1, 70), stride_w=33), SILENT, "crash", "dropped"),
    "pad": (case("depthwise", (1, 2, 2), (1, 1), pad_top=16), SILENT, "crash", "dropped"),
    "max pad": (case("max_pool", (1, 1, 9), pad_left=16, stride_w=15), SILENT, SILENT, SILENT),
    "insertion": (case("avg_pool", (1, 2, 1), ins_h=16), SILENT, "crash", "dropped"),
    "dilation 17": (case("depthwise", (1, 1, 20), (1, 2), dilation_w=17), SILENT, SILENT, SILENT),
    "dilation 32": (case("depthwise", (1, 1, 40), (1, 2), dilation_w=32), SILENT, "crash", "crash"),
    "constant, dilation 32": (
        case("depthwise", (1, 1, 40), kernel_w=2, weight_const=1, dilation_w=32),
        *(SILENT, SILENT, SILENT),
    ),
    "rshift": (case("avg_pool", (2, 1, 5), avg_const=255, rshift=36), SILENT, SILENT, SILENT),
    "kernel": (
        case("avg_pool", (1, 1, 2050), kernel_w=4096, ins_w=1, avg_const=1),
        *(SILENT, SILENT, SILENT),
    ),
    "height": (case("max_pool", (1, 4064, 1), stride_h=2), "crash", "crash", "dropped"),
    "output width": (case("max_pool", (1, 1, 4063), pad_left=1), "crash", "crash", "dropped"),
    "conv stride": (case("conv", (1, 1, 40), (1, 1), stride_w=32), "crash", "crash", "dropped"),
    "conv dilation": (case("conv", (1, 1, 20), (1, 2), dilation_w=17), "crash", "crash", "crash"),
    "conv of one row": (case("conv", (1, 1, 1), (1, 1), ins_h=1), "crash", "crash", "dropped"),
    "conv extent": (case("conv", (1, 1, 4063), (1, 2), pad_left=1), "crash", "crash", "crash"),
    "no relu": (case("depthwise", (1, 1, 1), (1, 1), out_dtype="uint8"), "crash", "crash", "crash"),
    "all unsigned": (case("depthwise", UNSIGNED, weight_const=1), "crash", "crash", "crash"),
    "window": (case("max_pool", (1, 182, 182), kernel_h=182, kernel_w=182), *["refused"] * 3),
    "height, in tiles": (case("max_pool", (1, 4064, 9)), *["refused"] * 3),
}
# These read beyond the padded image, where the simulator has whatever its heap holds.
UNDEFINED = ("pad", "max pad", "insertion")


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", ILLEGAL)
def test_illegal_cases(either, name, chip):
    example, *kinds = ILLEGAL[name]
    expected = kinds[min(list(CHIPS).index(chip), 2)]
    actual = outcome(either(chip), example)
    assert (SILENT if isinstance(actual, list) else actual) == expected
    if name not in UNDEFINED:
        assert actual == outcome(model(chip), example)
    assert outcome(model(chip, ()), example) == "refused"


def test_a_huge_illegal_output_costs_no_memory():
    huge = case("avg_pool", (1, 150, 150), ins_h=255, ins_w=255)
    wrapped = case("depthwise_same", (1, 1, 1), (1, 3))
    tracemalloc.start()
    kinds = [outcome(model("cv183x"), each) for each in (huge, wrapped)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kinds == ["refused", "crash"]
    assert peak < 2**20


def random_case(rng, lanes):
    """Small and legal, with more channels than lanes, and any bit pattern as a bf16."""
    kernel = rng.choice(["depthwise", "avg_pool", "max_pool"])
    bf16 = rng.random() < 0.5
    channels = int(rng.integers(1, 2 * lanes + 2))

    def tensor(dtype, *shape):
        bits = np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype)
        tame = rng.normal(size=bits.size).astype(dtype) if bf16 else bits
        return np.where(rng.random(bits.size) < 0.1, bits, tame).reshape(shape)

    ranges = {"ins_fp": (0, 2**16), "ins_val": (-128, 128), "rshift": (5, 12), "relu": (0, 2)}
    ranges |= {"avg_const": (0, 256), "avg_const_fp": (0x3E00, 0x4100)}
    steps = {"stride": (1, 4), "kernel": (1, 4), "dilation": (1, 3), "ins": (0, 3), "pad": (0, 3)}
    params = {
        name: int(rng.integers(*bounds))
        for name in KERNELS[f"cv18xx.{kernel}"].signature.params
        if (bounds := ranges.get(name) or steps.get(name.split("_")[0]))
    }
    inputs = [tensor(BF16 if bf16 else rng.choice([np.int8, np.uint8]), 2, channels, 5, 6)]
    if kernel == "depthwise":
        size = params["kernel_h"], params["kernel_w"]
        inputs.append(tensor(BF16 if bf16 else np.int8, 1, channels, *size))
        inputs.append(tensor(np.float32 if bf16 else np.int16, channels))
    return case(kernel, *inputs, **params)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_model_matches_the_simulator(sophgo, chip):
    rng, ours, theirs = np.random.default_rng(1), model(chip), sophgo(chip)
    for _ in range(60):
        example = random_case(rng, CHIPS[chip].lanes)
        expected = outcome(theirs, example)
        assert isinstance(expected, list)
        assert outcome(ours, example) == expected


def test_an_output_belongs_to_the_caller(either):
    target, example = either("cv183x"), case("max_pool", (1, 1, 3))
    first = target.run(example)["y"]
    first += 10
    assert outcome(target, example) == [1, 2, 3]
    assert first.ravel().tolist() == [11, 12, 13]


def test_an_unknown_defect_suggests_the_nearest():
    with pytest.raises(UsageError, match="'max-pool-floor'"):
        model("cv183x", ["max-pool-flor"])
