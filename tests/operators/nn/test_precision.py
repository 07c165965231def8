"""Precision bugs fail by default, correct kernels pass, and a looser convention is named."""

import json
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import precision_runs
import pytest
from faults.precision import BUGS, CORRECT, scaled
from helpers import BF16, ROOT

from kfuzz import Case
from kfuzz.core.oracle import compare, unchecked
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts

slow = pytest.mark.slow
NAMED = {kernel.name: kernel for kernel in (*CORRECT, *BUGS)}
F16, F32 = np.float16, np.float32
NAN, INF = np.nan, np.inf
SMALL = "--where", "footprint < 2000"  # the emulated kernels are slow to diagnose on large cases


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def attention(dtype, queries=128, keys=512, head=128):
    shapes = {"q": queries, "k": keys, "v": keys}
    inputs = {n: normal((1, 1, rows, head), dtype, i) for i, (n, rows) in enumerate(shapes.items())}
    return Case("nn.attention", {"scale": float(F32(head**-0.5)), "causal": False}, inputs)


def norm(kernel, x):
    return Case(
        kernel,
        {"epsilon": float(F32(1e-5))},
        {"x": x, "weight": np.ones_like(x, shape=x.shape[-1])},
    )


def matmul(a, b, dtype=F32):
    return Case("nn.matmul", {}, {"a": np.array(a, dtype), "b": np.array(b, dtype)})


def expected(case, **settings):
    kernel = KERNELS[case.kernel]
    case = with_facts(kernel.signature, case)
    return kernel.expect_under(case, kernel.default_settings | settings).outputs


def failure(case, y, **settings):
    want = expected(case, **settings)
    value = want["y"].value
    return compare(want, {"y": np.array(y, value.dtype).reshape(value.shape)})


def output(kernel, case):
    case = with_facts(KERNELS[case.kernel].signature, case)
    return kernel.run(**case.inputs, **case.params)


EQUAL_KEYS = Case(
    "nn.attention",
    {"scale": 1.0, "causal": False},
    {
        "q": np.zeros((1, 1, 1, 1), F16),
        "k": np.zeros((1, 1, 1024, 1), F16),
        "v": np.full((1, 1, 1024, 1), 100, F16),
    },
)
RISING = (normal((4, 4096), F32) * np.where(np.arange(4096) < 256, 0.25, 1)).astype(BF16)
# Each bug, with a correct kernel and a case that tells them apart.
WITNESSES = [
    ("attention-scale-3-percent-high", "attention-online", attention(BF16)),
    ("attention-scale-10-percent-high", "attention-declared-bfloat16", attention(F32)),
    ("attention-bfloat16-times-0-from-512", "attention-bfloat16-scores", attention(BF16)),
    (
        "layer-norm-bfloat16-times-0-from-768",
        "layer-norm-bfloat16-intermediates",
        norm("nn.layer_norm", normal((8, 768), BF16)),
    ),
    ("layer-norm-first-256-elements", "layer-norm-welford", norm("nn.layer_norm", RISING)),
    ("rms-norm-first-256-elements", "rms-norm-llama", norm("nn.rms_norm", RISING)),
    ("rms-norm-float16-squares", "rms-norm-llama", norm("nn.rms_norm", F16([300, 1]))),
    ("attention-float16-sum-before-dividing", "attention-online", EQUAL_KEYS),
    (
        "softmax-masked-first-block",
        "softmax-online",
        Case("nn.softmax", {"axis": 0}, {"x": F32([-INF] * 256 + [0])}),
    ),
    (
        "layer-norm-one-pass",
        "layer-norm-two-pass",
        norm("nn.layer_norm", F32([999.9, 1000.1] * 8)),
    ),
]


@pytest.mark.parametrize(("bug", "correct", "case"), WITNESSES, ids=[each[0] for each in WITNESSES])
def test_a_bug_fails_on_a_case_that_a_correct_kernel_passes(bug, correct, case):
    settings = NAMED[bug].settings
    assert failure(case, output(NAMED[bug], case), **settings)
    assert not failure(case, output(NAMED[correct], case), **settings)


def unary(kernel, x, **params):
    return Case(kernel, params, {"x": x})


def binary(kernel, a, b):
    return Case(kernel, {}, {"a": F32(a), "b": F32(b)})


SIGNALLING_NAN = np.uint32([0x7F800001]).view(F32)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (unary("nn.quantize", F32([1e10]), to_dtype="int8", scale=1.0), [127], [-128]),
        (unary("nn.cast", SIGNALLING_NAN, to_dtype="bfloat16"), [NAN, -NAN], [INF, 0]),
        (binary("nn.add", [NAN], [1]), [NAN, -NAN], [0, 1]),
        (matmul([[NAN, 1]], [[1], [1]]), [NAN], [0, 1]),
        (unary("nn.softmax", F32([NAN, 1]), axis=0), [[NAN, NAN]], [[0, 0], [0, 1]]),
        (unary("nn.softmax", F32([0, 0, -3.4e38]), axis=0), [[0.5, 0.5, 0]], [[0] * 3, [NAN] * 3]),
        (unary("nn.argmax", F32([1, NAN, 3]), axis=0), [1, 2], [-1, 3]),
        (binary("nn.maximum", [NAN], [3]), [NAN, 3], [0, INF]),
        (unary("nn.reduce_max", F32([2, NAN, 3]), axes=[0]), [NAN, 3], [0, INF]),
        (unary("nn.activation", F32([NAN]), function="relu"), [NAN, 0], [1, INF]),
        (unary("nn.activation", F32([-3.5e-40]), function="relu"), [0, -3.5e-40], [-1e-37]),
        (unary("nn.reduce_mean", F32([0, 0, 0.5, -1]), axes=[0]), [-0.124999985], [-0.12499]),
        (unary("nn.reduce_mean", F32([51.91774, -18.728184]), axes=[0]), [16.59478], [16.595]),
        (matmul([[2048, 1, 1]], [[1]] * 3, F16), [2050], [2048, 2052]),
    ],
    ids=lambda each: getattr(each, "kernel", ""),
)
def test_the_default_verdict(case, right, wrong):
    assert [y for y in right if failure(case, y)] == []
    assert [y for y in wrong if not failure(case, y)] == []


INFINITY_TIMES_MINUS_ONE = Case(
    "nn.conv2d",
    {},
    {"x": np.full((1, 1, 1, 1), INF, BF16), "weight": np.full((1, 1, 1, 1), -1, BF16)},
)
PRODUCT = F32(0.447003514) * F32(-0.0597904511)


@pytest.mark.parametrize(
    ("case", "settings", "admitted", "wrong"),
    [
        (
            matmul([[0.447003514]], [[-0.0597904511]]),
            {"input_precision": "bfloat16x6"},
            np.nextafter(PRODUCT, F32(0)),
            PRODUCT * 1.00001,
        ),
        (matmul([[1]], [[17]]), {"dynamic_quantization": "block"}, 17.0000019, 17.1),
        (INFINITY_TIMES_MINUS_ONE, {"infinities": "cv18xx"}, ml_dtypes.finfo(BF16).max, 0),
        (matmul([[NAN]], [[1]]), {"nan": "lowest"}, -INF, 0),
        (matmul([[2048, 1, 1]], [[1]] * 3, F16), {"accumulator": "any"}, 2048, 2056),
    ],
)
def test_a_setting_admits_its_convention_and_little_else(case, settings, admitted, wrong):
    assert failure(case, admitted)
    assert not failure(case, admitted, **settings)
    assert failure(case, wrong, **settings)


@pytest.mark.parametrize("narrow", [F16, BF16])
def test_a_long_float32_product_may_not_round_its_inputs(narrow):
    a, b = normal((16, 4096), F32), normal((4096, 16), F32, seed=1)
    assert not failure(matmul(a, b), a @ b)
    assert failure(matmul(a, b), a.astype(narrow).astype(F32) @ b.astype(narrow).astype(F32))


LONG = 30_000
LONG_ROWS = {
    "positive noise": np.abs(normal(LONG, F32)),
    "sorted noise": np.sort(normal(LONG, F32)),
    "equal": np.full(LONG, 0.1, F32),
    "two values": np.tile(F32([0.1, 0.7]), LONG // 2),
    "nearly equal": 1000 + normal(LONG, F32) / 100,
    "one large value": np.concatenate([F32([2**25]), np.abs(normal(LONG, F32))]),
}


@pytest.mark.parametrize("name", LONG_ROWS)
def test_a_long_sum_from_left_to_right_passes(name):
    x = LONG_ROWS[name]
    assert not failure(unary("nn.reduce_sum", x, axes=[0]), np.cumsum(x)[-1])


def test_a_long_mean_may_not_drop_an_element():
    x = np.abs(normal(4096, F32)) + F32([0] * 4095 + [1])
    assert failure(unary("nn.reduce_mean", x, axes=[0]), x[:-1].sum(dtype=float) / x.size)


def test_what_the_error_model_lets_pass_unseen_counts_as_unchecked():
    want = expected(norm("nn.layer_norm", (normal((4, 768), F32) + 100).astype(BF16)))
    assert compare(want, {"y": np.zeros((4, 768), BF16)}) or unchecked(want["y"]).all()


AGAINST = """
import numpy as np
def propagates(a, b, **_): return np.maximum(a, b)
def ignores(a, b, **_): return np.fmax(a, b)
def add(a, b, **_): return a + b
def add_without_nan(a, b, **_): return np.where(np.isnan(a + b), np.float32(0), a + b)
"""


@slow
@pytest.mark.parametrize(
    ("kernel", "target", "other", "status"),
    [
        ("nn.maximum", "ignores", "propagates", 0),
        ("nn.maximum", "propagates", "ignores", 0),
        ("nn.add", "add_without_nan", "add", 1),
        ("nn.add", "add_without_nan", "add_without_nan", 0),
    ],
)
def test_nan_against_another_target(folder, kernel, target, other, status):
    folder.write("mine.py", f"{AGAINST}def other(**arguments): return {other}(**arguments)")
    where = "dtype == float32 and data == specials and footprint < 200"
    targets = "--target", f"mine:{target}", "--against", "mine:other"
    words = "--where", where, "--seed", 1, "-j", 1, "--cases", 50, "--fail-fast"
    folder.kfuzz("run", kernel, *targets, *words, status=status)


def test_a_failure_of_the_error_model_gives_the_error_in_percent():
    case = attention(BF16)
    message = failure(case, expected(case)["y"].value.astype(F32) * 1.03).message
    limit = re.search(r" 3% too large on average; an accurate kernel is within ([\d.]+)%", message)
    assert float(limit[1]) < 2


@pytest.mark.parametrize("kernel", ["nn.layer_norm", "nn.rms_norm"])
def test_a_range_wider_than_the_values_is_unchecked(kernel):
    case = norm(kernel, normal((2, 8192), BF16))
    assert not unchecked(expected(case)["y"]).any()
    assert unchecked(expected(case, accumulator="any")["y"]).all()


def first_failure(kernel, cases=1000):
    (outcome,) = precision_runs.run([kernel], False, 1, cases)
    return outcome.first


@slow
@pytest.mark.parametrize(
    "bug",
    [
        *(bug for bug, *_ in WITNESSES),
        *("quantize-int32-before-clamp", "cast-without-nan-test", "argmax-minus-one-for-nan"),
        *(f"{kernel}-nan-becomes-zero" for kernel in ("add", "matmul", "softmax")),
    ],
)
def test_a_default_run_finds_the_bug(bug):
    assert first_failure(NAMED[bug])


@slow
@pytest.mark.parametrize("operator", precision_runs.OPERATORS)
def test_long_rows_are_checked_with_a_16_bit_accumulator(operator):
    kernel = scaled(operator, "bfloat16", 1.25, precision_runs.LONG_ROW)
    assert first_failure(replace(kernel, settings={"accumulator": "any"}))


@slow
@pytest.mark.parametrize(
    "group", precision_runs.groups(CORRECT, True), ids=lambda group: group[0].name
)
def test_correct_kernels_pass(group):
    outcomes = precision_runs.run(group, True, 1, 100)
    assert [(each.cases, each.description) for each in outcomes] == [(100, "")] * len(group)


def project(folder, name, keys=""):
    kernel = NAMED[name]
    folder.write(
        "mine.py",
        f"import sys\nsys.path.append({str(ROOT / 'benchmarks')!r})\n"
        "from faults.precision import BUGS, CORRECT\n"
        f"(kernel,) = (each for each in (*BUGS, *CORRECT) if each.name == {name!r})\n"
        "def run(**arguments):\n    return kernel.run(**arguments)\n",
    )
    target = f'kernels = "{kernel.operator}"\npython = "mine.py:run"\n'
    supports = "" if kernel.when == "True" else f"supports = {json.dumps(kernel.when)}\n"
    folder.write("kfuzz.toml", f"[targets.t]\n{target}{supports}{keys}")


def notes_of_a_run(folder, *words):
    options = "--seed", 1, "-j", 1, "--cases", 400, "--fail-fast", "--out", "o"
    folder.kfuzz("run", *options, *(words or SMALL), status=1)
    return " ".join(note for finding in folder.findings("o") for note in finding["notes"])


@slow
@pytest.mark.parametrize(
    "name",
    [
        *("matmul-declared-6-passes", "matmul-declared-3-passes", "matmul-declared-truncating"),
        *("matmul-declared-int8-blocks", "matmul-declared-clamp-ignores-nan"),
        *("matmul-declared-16-bit-sum", "layer-norm-declared-one-pass"),
        *("conv2d-declared-winograd-2", "conv2d-declared-cv18xx-infinities"),
        "conv2d-declared-separate-bias",
    ],
)
def test_a_finding_names_the_setting_of_a_correct_kernel(folder, name):
    # On a NaN alone, the chip's rule gives what a clamp does, so that has to be declared first.
    project(folder, name, 'nan = "highest"' if "cv18xx" in name else "")
    ((key, value),) = NAMED[name].settings.items()
    assert f"set {key} = {json.dumps(value)}" in notes_of_a_run(folder)


@slow
@pytest.mark.parametrize(
    "name",
    [
        *("attention-scale-3-percent-high", "matmul-nan-becomes-zero", "matmul-truncated-output"),
        *("rms-norm-float16-squares", "layer-norm-first-256-elements", "softmax-schraudolph-exp"),
    ],
)
def test_no_setting_is_advised_for_a_bug(folder, name):
    project(folder, name)
    assert "The outputs match" not in notes_of_a_run(folder)


def write_layer(folder, kernel, params, **shapes):
    inputs = {name: {"dtype": "bfloat16", "shape": shape} for name, shape in shapes.items()}
    layer = {"name": "layer", "kernel": kernel, "params": params, "inputs": inputs}
    folder.write("layers.jsonl", json.dumps(layer))


@slow
def test_an_attention_layer_of_zeros_fails(folder):
    project(folder, "attention-bfloat16-times-0-from-512")
    keys = [1, 1, 512, 128]
    write_layer(folder, "nn.attention", {"scale": 0.125}, q=[1, 1, 128, 128], k=keys, v=keys)
    notes_of_a_run(folder, "--from", "layers.jsonl")
    assert [finding["layer"] for finding in folder.findings("o")] == ["layer"]


@slow
def test_a_norm_layer_of_zeros_fails(folder):
    project(folder, "layer-norm-bfloat16-times-0-from-768")
    write_layer(folder, "nn.layer_norm", {}, x=[8, 768], weight=[768])
    notes_of_a_run(folder, "--from", "layers.jsonl")
    assert [finding["layer"] for finding in folder.findings("o")] == ["layer"]


@slow
def test_a_case_with_no_checked_output_hits_no_bin_and_passes_no_layer(folder):
    project(folder, "softmax-three-pass")
    x = {"dtype": "float32", "shape": [2], "hex": F32([-INF, -INF]).tobytes().hex()}
    case = {"name": "masked", "kernel": "nn.softmax", "params": {"axis": 0}, "inputs": {"x": x}}
    folder.write("cases.jsonl", json.dumps(case))
    words = "--from", "cases.jsonl", "--cases", 1, "--seed", 1, "-j", 1, "--out", "o"
    printed = " ".join(folder.kfuzz("run", *words, status=None).stdout.split())
    assert "masked: left out, as every output was unchecked" in printed
    (tally,) = folder.summary("o")["tallies"]
    formats = [name for name, group in tally["bins"].items() if group == "dtype"]
    assert sum(tally["hits"].get(name, 0) for name in formats) == 1  # from the generated case


@slow
def test_a_declared_16_bit_sum_may_stop_growing_in_a_long_row():
    x = np.random.default_rng(0).integers(-4, 5, 131073).astype(BF16)
    case = Case("nn.softmax", {"axis": 0}, {"x": x})
    y = output(NAMED["softmax-declared-16-bit-sum"], case)
    assert y.astype(F32).sum() > 2
    assert failure(case, y, accumulator="any") is None
    assert failure(case, y)
