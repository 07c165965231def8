"""The arithmetic of the rest of the compute unit, and the driver's tiles.

The expected values are those of Sophgo's simulator, which runs each case too if it is installed.
"""

import ml_dtypes
import numpy as np
import pytest

import kfuzz
from kfuzz.core.oracle import compare
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.operators.registry import KERNELS
from kfuzz.project.catalogue import MODELS, open_target
from kfuzz.space.reading import with_facts
from kfuzz.targets.guard import Guarded
from kfuzz.targets.sophgo import Simulator

BF16 = ml_dtypes.bfloat16
I8, U8, I16, I32 = np.int8, np.uint8, np.int16, np.int32
HALF, ONE, TOP = 2**30, 0x3F80, 0x7F7F


def row(dtype, *values):
    array = np.uint16(values).view(BF16) if dtype is BF16 else np.array(values, dtype)
    return array.reshape(1, 1, 1, -1)


def case(kernel, **given):
    inputs = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    params = {name: value for name, value in given.items() if name not in inputs}
    name = f"cv18xx.{kernel}"
    return with_facts(KERNELS[name].signature, kfuzz.Case(name, params, inputs))


def listed(y):
    return (y.view(np.uint16) if y.dtype == BF16 else y).ravel().tolist()


@pytest.fixture(scope="module")
def simulators():
    opened = {}

    def of(chip):
        if chip not in opened:
            opened[chip] = Guarded(Simulator(CHIPS[chip]))
        return opened[chip]

    yield of
    for target in opened.values():
        target.reset()


def per_channel(x, multiplier, rshift, **more):
    scale = {"multiplier": I32([multiplier]), "rshift": I8([rshift])}
    return case("conv_per_channel", x=x, weight=row(I8, 1), **scale, **more)


STEPS, ZEROS = row(I8, -6, -3, -2, -1, 1, 2, 3, 6), row(I8, *[0] * 8)
SPECIAL = row(BF16, 0xFF80, 0x7FC0, 0x8040, 0xFF7F)
VALUES = {
    "a shift rounds ties up": (
        case("add", a=STEPS, b=ZEROS, rshift=1),
        [-3, -1, -1, 0, 1, 1, 2, 3],
    ),
    "a multiplier too": (per_channel(STEPS, HALF, 0), [-3, -1, -1, 0, 1, 1, 2, 3]),
    "but not its shift": (per_channel(STEPS, HALF, 1), [-2, -1, -1, 0, 1, 1, 1, 2]),
    "a left shift": (
        per_channel(STEPS, HALF, -2, left_shifts=True),
        [2 * n for n in listed(STEPS)],
    ),
    "a 32-bit bias wraps": (
        per_channel(row(I8, 3, 4), 2**31 - 1, 25, bias=I32([2**31 - 4])),
        [64, -64],
    ),
    "16 bits saturate": (
        case("sub", a=row(I16, 32767, -32768, 300), b=row(I16, -1, 1, 44), out_dtype="int16"),
        [32767, -32768, 256],
    ),
    "an unsigned sum": (case("add", a=row(U8, 200, 1), b_const=-1, rshift=9), [128, 128]),
    "an unsigned constant": (
        case("mul", a=row(I8, 1, -1), b_const=-3, b_signed=False, rshift=1),
        [127, -126],
    ),
    "a mac's addend wraps": (
        case("mac", a=row(I8, 1, 1), b=row(I8, 1, 1), c=row(I16, 1, 32767), lshift=17, rshift=15),
        [4, -4],
    ),
    "a mac keeps a subnormal addend": (
        case("mac", a=row(BF16, ONE), b=row(BF16, 0x0080), c=row(BF16, 0x0040)),
        [0x00C0],
    ),
    "but an add does not": (case("add", a=row(BF16, 0x0080), b=row(BF16, 0x0040)), [0x0080]),
    "specials in a minimum": (case("minimum", a=SPECIAL, b_const_fp=ONE), [TOP, TOP, 0, 0xFF7F]),
    "specials in a product": (case("mul", a=SPECIAL, b_const_fp=0x4000), [TOP, TOP, 0, TOP]),
    "the low byte is the index": (
        case("lookup", x=row(BF16, 1, 0x0102, 0xFFFF), table=row(BF16, *range(1, 257)).ravel()),
        [2, 3, 256],
    ),
    "pads never win a min pool": (
        case("min_pool", x=row(U8, 1, 200), kernel_w=2, pad_left=2),
        [255, 1, 1],
    ),
    # Channel by channel, the sum would be 2**24 + 1 - 2**24 + 0, in which the 1 is lost.
    "a tap's channels are added first": (
        case(
            "conv",
            x=row(BF16, 0x4B80, ONE, 0xCB80, 0).reshape(1, 2, 1, 2),
            weight=np.ones((1, 2, 1, 2), BF16),
        ),
        [ONE],
    ),
    "a 16-bit matmul": (
        case("matmul", a=U8([[253]]), b=I8([[-3, 100]]), rshift=1, out_dtype="int16"),
        [-379, 12650],
    ),
}


@pytest.mark.parametrize(("example", "y"), VALUES.values(), ids=VALUES)
def test_the_reference_and_the_model(example, y):
    assert listed(kfuzz.evaluate(example)["y"]) == y
    assert listed(kfuzz.evaluate(example, "cv181x")["y"]) == y


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(("example", "y"), VALUES.values(), ids=VALUES)
def test_the_simulator(simulators, example, y):
    assert listed(simulators("cv181x").run(example)["y"]) == y


@pytest.mark.parametrize(("rshift", "multiplier"), [(-1, HALF), (32, HALF), (0, -1)])
def test_a_scale_outside_its_range_has_no_right_answer(rshift, multiplier):
    with pytest.raises(kfuzz.Refusal, match=r"rshift|multiplier"):
        kfuzz.evaluate(per_channel(STEPS, multiplier, rshift))


def passes(example, y):
    expected = KERNELS[example.kernel].expect(example, MODELS["cv181x"]).outputs
    return compare(expected, {"y": y}) is None


def dot(*codes):
    return case("matmul", a=row(BF16, *codes)[0, 0], b=np.ones((len(codes), 1), BF16))


def test_a_bf16_matmul_may_add_in_any_order():
    example = dot(0x4B80, 0x4080, *[0] * 6, 0x4400, 0x3F00, 0xCB80, *[0] * 9)
    results = [kfuzz.evaluate(example, chip)["y"] for chip in ("cv181x", "cv180x")]
    assert all(passes(example, y) for y in results)
    assert not passes(example, np.array([[600]], BF16))
    cancelling = dot(0x4B80, 0xCB80, *[0] * 6, ONE, *[0] * 11)
    results = [kfuzz.evaluate(cancelling, chip)["y"] for chip in ("cv181x", "cv180x")]
    assert [y.item() for y in results] == [0, 1]
    assert all(passes(cancelling, y) for y in results)


def test_a_bf16_matmul_is_exact_where_no_order_rounds():
    tie = dot(0x4380, ONE)  # 257, which rounds to the even 256
    assert passes(tie, np.array([[256]], BF16))
    assert not passes(tie, np.array([[258]], BF16))
    assert not passes(dot(0xFF80, ONE), row(BF16, 0xFF7F)[0, 0])


def drawn(dtype, *shape):
    rng = np.random.default_rng(len(shape))
    return rng.integers(-9, 10, shape).astype(dtype)


# Each has windows that cover only fill, at the ends or between inputs.
SPARSE = {"ins_val": 3, "rshift": 2, "pad_top": 15, "pad_bottom": 15, "ins_last_h": 14}
TILED = {
    "rows": case("conv", x=drawn(I8, 1, 3, 40, 900), weight=drawn(I8, 9, 3, 2, 1), **SPARSE),
    "inserted rows": case(
        "depthwise", x=drawn(I8, 1, 1, 3, 4000), weight=drawn(I8, 1, 1, 2, 2), ins_h=14, **SPARSE
    ),
    "columns": case(
        "avg_pool", x=drawn(I8, 1, 1, 120, 400), kernel_h=120, stride_w=3, ins_w=4, avg_const=1
    ),
    "images and channels": case("max_pool", x=drawn(BF16, 90, 70, 4, 5), kernel_h=2),
    "terms": case(
        "matmul",
        **{"a": drawn(I8, 3, 5000), "b": drawn(I8, 5000, 200), "bias": drawn(I32, 200)},
        **{"multiplier": HALF + 9, "rshift": 4, "relu": True, "out_dtype": "uint8"},
    ),
    "bf16 terms": case("matmul", a=drawn(BF16, 2, 3000), b=drawn(BF16, 3000, 9)),
    "16-bit rows": case("matmul", a=drawn(I8, 900, 7), b=drawn(I8, 7, 300), out_dtype="int16"),
    "elements": case("mac", a=drawn(I8, 2, 9, 70, 90), b_const=3, c=drawn(I16, 2, 9, 70, 90)),
}


@pytest.mark.parametrize("example", TILED.values(), ids=TILED)
def test_a_case_that_does_not_fit_is_tiled(example):
    trace = {}
    y = MODELS["cv181x"].run(example, trace)["y"]
    assert sum(each["command"] not in ("load", "store") for each in trace["commands"]) > 1
    assert len(set(listed(y))) > 5
    assert listed(y) == listed(kfuzz.evaluate(example)["y"])


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("example", TILED.values(), ids=TILED)
def test_the_simulator_runs_the_same_tiles(simulators, example):
    y = simulators("cv181x").run(example)["y"]
    assert listed(y) == listed(kfuzz.evaluate(example)["y"])


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("chip", ["cv181x", "cv180x"])
def test_the_model_adds_a_bf16_matmul_in_the_simulators_order(simulators, chip):
    rng = np.random.default_rng(1)
    for k in (5, 20, 100, 3000):
        a, b = (rng.choice([2.0**12, -(2.0**12), 1, 0.7], size) for size in ((9, k), (k, 9)))
        example = case("matmul", a=a.astype(BF16), b=b.astype(BF16))
        assert listed(MODELS[chip].run(example)["y"]) == listed(simulators(chip).run(example)["y"])


def test_a_target_that_borrows_a_chips_limits_is_not_expected_to_tile():
    kernel = KERNELS["cv18xx.conv"]

    def rules(target):
        return {rule.name for rule in target.limits(kernel.name).rules}

    borrower = open_target("mine", kernel, limits="cv181x", function=print)
    assert rules(borrower) - rules(MODELS["cv181x"]) == {"local-memory"}
