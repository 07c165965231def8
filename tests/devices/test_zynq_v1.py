"""The V1 model through the Target interface, against plain float64 loops."""

import itertools

import numpy as np
import pytest

import kfuzz
from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.devices.zynq.mobile import TRACE_ONLY, ZynqV1
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts


def data(*shape, dtype=np.float16):
    """Whole multiples of 2**-7 that reach 127 of them, which quantise without loss."""
    values = np.random.default_rng(shape).integers(-127, 128, shape)
    values.flat[0] = 127
    return (values / 128).astype(dtype)


def case(kernel, inputs, **params):
    signature = KERNELS[f"zynq.{kernel}"].signature
    return with_facts(signature, Case(signature.name, params, inputs))


def filtered(kernel, image, filters, **params):
    """A conv, fc or deconv, from the shapes (C, H, W) and (N, C / groups, kh, kw)."""
    inputs = {
        "x": data(1, *image),
        "weight": data(*filters, dtype=np.float32),
        "bias": data(filters[0], dtype=np.float32),
    }
    if kernel == "conv":
        inputs["scale"] = inputs["bias"][::-1] + 2
    return case(kernel, inputs, **params)


def deconv(image, filters, kernel, stride, **params):
    shape = (filters, image[0], kernel, kernel)
    return filtered("deconv", image, shape, stride_h=stride, stride_w=stride, **params)


def pool(image, kernel, **params):
    return case("pool", {"x": abs(data(1, *image))}, kernel_h=kernel, kernel_w=kernel, **params)


def ew_add(*image, **params):
    return case("ew_add", {"x0": data(1, *image), "x1": -(data(1, *image) ** 2)}, **params)


def slide(x, kernel, p, reduce, fill=0):
    pads = (0, p.get("pad_h", 0), p.get("pad_w", 0))
    x = np.pad(x, [(pad, pad) for pad in pads], constant_values=fill)
    rows = range(0, x.shape[1] - kernel[0] + 1, p.get("stride_h", 1))
    columns = range(0, x.shape[2] - kernel[1] + 1, p.get("stride_w", 1))
    y = [[reduce(x[:, i : i + kernel[0], j : j + kernel[1]]) for j in columns] for i in rows]
    return np.transpose(y, (2, 0, 1))


def meaning(case):
    """The operator's result in float64, as (C, H, W)."""
    p, given = case.params, {name: a.astype(np.float64) for name, a in case.inputs.items()}
    x, w = given.get("x", given.get("x0"))[0], given.get("weight")
    match case.kernel.removeprefix("zynq."):
        case "conv" | "fc":
            groups = p.get("groups", 1)
            by_group = w.reshape(groups, len(w) // groups, -1)
            y = slide(x, w.shape[2:], p, lambda v: (by_group @ v.reshape(groups, -1, 1)).ravel())
        case "deconv":
            s, k, (_, height, width) = p["stride_h"], w.shape[2], x.shape
            y = np.zeros((len(w), (height - 1) * s + k, (width - 1) * s + k))
            for i, j in np.ndindex(height, width):
                y[:, i * s : i * s + k, j * s : j * s + k] += np.tensordot(w, x[:, i, j], (1, 0))
            y = y[:, p["pad_h"] : y.shape[1] - p["pad_h"], p["pad_w"] : y.shape[2] - p["pad_w"]]
        case "pool":
            reduce, fill = (np.max, -np.inf) if p["mode"] == "max" else (np.mean, 0)
            y = slide(x, (p["kernel_h"], p["kernel_w"]), p, lambda v: reduce(v, (1, 2)), fill)
        case "ew_add":
            y = p["const0"] * x + p["const1"] * given["x1"][0]
        case "concat":
            y = np.concatenate([each[0] for each in given.values()])
        case _:
            y = x
    y = y * np.reshape(given.get("scale", 1), (-1, 1, 1))
    y = y + np.reshape(given.get("bias", 0), (-1, 1, 1))
    return np.maximum(y, 0) if p.get("relu") else y


def verdict(target, case):
    """One of right, wrong, wrong pair and refused, or a fault's kind and site."""
    try:
        got = target.run(case)
    except Refusal:
        return "refused"
    except Fault as fault:
        return f"{fault.kind}: {fault.site}"
    y, want = got["y"].astype(np.float64), meaning(case)[None]
    # The data is lossless, so only the float16 result and an average's reciprocal are rounded.
    if y.shape != want.shape or not np.allclose(y, want, rtol=2**-9, atol=1e-6):
        return "wrong"
    largest, (step, factor) = abs(y).max(), got["y.scale"].astype(np.float64)
    m = 127 * step
    if case.kernel == "zynq.deconv":  # its pair also covers the pixels that the merge drops
        largest = max(largest, m)
    consistent = m == 0 or np.isclose(factor * m, 127, rtol=1e-6)
    return "right" if consistent and np.isclose(m, largest, rtol=1e-6) else "wrong pair"


def larger_second_row():
    """The last job makes the first row, so the larger second row is in an earlier job."""
    weight = np.array([[[[1, 1], [127, 127]]]], np.float32)
    return case("deconv", {"x": data(1, 1, 1, 1), "weight": weight}, stride_h=2, stride_w=2)


LINE_BUFFER, CAPACITY = "invalid-job: line buffer", "invalid-job: filter capacity"
EXAMPLES = [
    ("window-off-by-one", filtered("conv", (512, 3, 22), (1, 512, 3, 3)), LINE_BUFFER),
    ("window-too-large", filtered("fc", (1, 1025, 1), (2, 1, 1025, 1)), LINE_BUFFER),
    (
        "window-too-large",
        filtered("conv", (40, 1026, 2), (40, 2, 1025, 2), groups=20, pad_w=1, stride_w=2),
        "division-by-zero: block width",
    ),
    (
        "filter-too-long",
        filtered("fc", (32769, 1, 1), (1, 32769, 1, 1)),
        "division-by-zero: filter capacity",
    ),
    (
        "prog-full-underflow",
        filtered("fc", (16385, 1, 1), (1, 16385, 1, 1)),
        "invalid-job: conv_prog_full_cnt",
    ),
    (
        "pad-underflow",
        filtered("conv", (2, 2, 3), (3, 2, 2, 2), pad_h=5),
        "invalid-job: conv_image_amount_per_row_mul_win_f",
    ),
    (
        "group-filter-truncated",
        filtered("conv", (2, 1, 1), (16, 1, 1, 1), groups=2),
        "out-of-bounds: filter",
    ),
    (
        "group-bias-truncated",
        filtered("conv", (2, 1, 1), (8, 1, 1, 1), groups=2),
        "out-of-bounds: bias_scale",
    ),
    ("group-bias-tail", filtered("conv", (2, 1, 1), (62, 1, 1, 1), groups=2), "wrong"),
    (
        "group-bias-tail",
        filtered("conv", (2, 1, 1), (2, 1, 1, 1), groups=2),
        "heap-buffer-overflow: the last group's biases",
    ),
    ("over-capacity", deconv((1, 1, 2), 1025, 2, 2), CAPACITY),
    ("over-capacity", filtered("conv", (6, 1, 2), (2100, 2, 1, 1), groups=3), CAPACITY),
    ("over-capacity", filtered("conv", (4, 1, 2), (4098, 2, 1, 1), groups=2), CAPACITY),
    ("fc-chw-order", filtered("fc", (2, 1, 2), (3, 2, 1, 2)), "wrong"),
    ("deconv-pad-h-ignored", deconv((1, 2, 2), 1, 2, 1, pad_h=1), "out-of-bounds: output"),
    ("deconv-pad-h-ignored", deconv((2, 3, 3), 2, 4, 2, pad_w=1), "wrong"),
    ("deconv-pad-too-large", deconv((1, 4, 4), 1, 1, 1, pad_h=1, pad_w=1), "out-of-bounds: output"),
    ("deconv-scale-last-wins", larger_second_row(), "wrong pair"),
    ("pool-reciprocal-range", pool((1, 129, 129), 129, mode="avg"), "wrong"),
    ("pool-reciprocal-range", pool((1, 182, 182), 182, mode="max"), "wrong"),
    ("ew-pixel-overflow", ew_add(1, 1, 65536), "invalid-job: empty image"),
    ("ew-pixel-overflow", ew_add(1, 65537, 1), "wrong"),
    ("output-not-flushed", ew_add(1, 1, 2, evict=True), "wrong"),
    ("output-not-flushed", deconv((1, 2, 2), 1, 2, 1, evict=True), "wrong"),
    ("bypass-short", case("bypass", {"x": data(1, 1, 2, 1)}, out_dtype="float32"), "wrong"),
]


@pytest.mark.parametrize(("name", "example", "harm"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_a_defect_shows_alone_and_goes_with_its_repair(name, example, harm):
    repaired = ZynqV1(())
    assert verdict(repaired, example) == ("refused" if name == "filter-too-long" else "right")
    assert name in repaired.defects.consulted
    assert verdict(repaired.keeping([name]), example) == harm


@pytest.mark.parametrize(
    "example",
    [
        filtered("fc", (3, 1, 1), (2049, 3, 1, 1), evict=True),
        deconv((1, 1, 1), 1, 2, 2, evict=True),
    ],
    ids=["filters in two jobs", "two row phases"],
)
def test_an_eviction_does_no_harm_where_the_host_writes_the_output(example):
    assert verdict(ZynqV1(["output-not-flushed"]), example) == "right"


def test_the_first_coefficient_is_in_the_high_half_of_its_register():
    example, trace = ew_add(3, 2, 2, const0=2.0, const1=-0.5), {}
    ZynqV1().run(example, trace)
    assert trace["jobs"][0]["fields"]["ew_coefficient"] == 0x4000_0000_B800
    assert verdict(ZynqV1(), example) == "right"


def test_every_defect_that_can_show_has_an_example():
    assert {name for name, _, _ in EXAMPLES} == {d.name for d in ZynqV1.catalogue} - TRACE_ONLY - {
        "pe-stays-failed"
    }


def test_a_pe_that_timed_out_fails_every_later_call_until_it_is_reset():
    late, plain = ew_add(1, 1, 2, lost_interrupt=True), ew_add(3, 1, 1)
    calls = (late, plain, pool((1, 2, 2), 2, mode="max"), plain)
    model, repaired = ZynqV1(), ZynqV1(())
    assert [verdict(repaired, call) for call in calls] == ["right"] * 4
    assert [verdict(model, call) for call in calls] == ["right", "wrong", "right", "wrong"]
    assert model.earlier_calls() == (late,)
    model.reset()
    assert verdict(model, plain) == "right"


@pytest.mark.slow
def test_a_run_finds_the_failed_pe_with_its_earlier_call_on_any_number_of_workers(folder):
    run = ("run", "zynq.pool", "--target", "zynq-v1", "--where", "work < 99", "--seed", 1)
    for jobs in (1, 2):
        folder.kfuzz(*run, "--cases", 200, "--jobs", jobs, "--out", f"out{jobs}")
    one, two = ({found["id"]: found for found in folder.findings(out)} for out in ("out1", "out2"))
    assert {name: found["hits"] for name, found in one.items()} == {
        name: found["hits"] for name, found in two.items()
    }
    [earlier] = one["pe-stays-failed"]["after"]
    assert earlier["params"]["lost_interrupt"]
    replay = ("replay", "out1/findings/pe-stays-failed.json")
    assert "KNOWN (pe-stays-failed)" in folder.kfuzz(*replay, status=1).stdout
    folder.kfuzz(*replay, "--fix", "pe-stays-failed")


def test_a_zero_filter_shows_only_in_the_job():
    example = filtered("conv", (1, 2, 2), (2, 1, 1, 1))
    example.inputs["weight"][...] = 0
    for defects, infinite in ((["zero-filter"], True), ([], False)):
        trace = {}
        ZynqV1(defects).run(example, trace)
        assert (trace["jobs"][0]["fields"]["conv_filter_scale"] >> 32 == 0x7F800000) == infinite
        assert verdict(ZynqV1(defects), example) == "right"


@pytest.mark.parametrize(
    "example",
    [
        filtered("conv", (3, 5, 7), (35, 3, 2, 3), stride_w=2, pad_h=4, pad_w=1, relu=True),
        filtered("conv", (6, 2, 3), (64, 3, 1, 2), groups=2),
        filtered("conv", (512, 3, 21), (1, 512, 3, 3)),
        filtered("fc", (3, 1, 1), (2049, 3, 1, 1)),
        deconv((2, 3, 4), 3, 3, 1, pad_h=1, pad_w=1, relu=True),
        pool((3, 5, 6), 3, mode="avg", stride_h=2, pad_w=1),
        pool((3, 5, 6), 2, mode="max", stride_w=3, pad_h=1),
        ew_add(3, 2, 5, relu=True),
        case("bypass", {"x": data(1, 3, 2, 5, dtype=np.float32)}),
        case("concat", {"x0": data(1, 3, 2, 2) / 4, "x1": data(1, 5, 2, 2)}),
    ],
    ids=lambda example: example.kernel,
)
def test_the_shipped_driver_is_right_away_from_every_trigger(example):
    shipped = ZynqV1()
    assert verdict(shipped, example) == "right"
    assert not shipped.defects.consulted


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (2, 2), (6, 1), (6, 3)])
def test_a_repaired_deconv_takes_any_two_pads(kernel, stride):
    for pad_h, pad_w in itertools.product((0, 1, kernel - 1, kernel, kernel + 1), repeat=2):
        example = deconv((2, 10, 11), 3, kernel, stride, pad_h=pad_h, pad_w=pad_w)
        assert verdict(ZynqV1(()), example) == "right", (pad_h, pad_w)


def test_split_gives_every_output_the_pair_of_the_input():
    x = data(1, 5, 2, 3)
    got = ZynqV1().run(case("split", {"x": x}, sections=[2, 3]))
    np.testing.assert_array_equal(got["y0"], x[:, :2])
    np.testing.assert_array_equal(got["y1"], x[:, 2:])
    assert got["y0.scale"].tolist() == got["y1.scale"].tolist() == [1 / 128, 128]


@pytest.mark.parametrize(
    "example",
    [
        filtered("conv", (1, 3, 3), (1, 1, 2, 2), dilation_w=2),
        filtered("fc", (2, 1, 1), (1, 2, 1, 1), relu=True),
        filtered("deconv", (1, 2, 2), (1, 1, 2, 2), stride_h=2),
        filtered("deconv", (1, 2, 2), (1, 1, 2, 1)),
        deconv((1, 2, 2), 1, 3, 2),
    ],
)
def test_a_case_outside_the_limits_is_refused(example):
    assert verdict(ZynqV1(), example) == "refused"


def test_the_trace_has_every_job_though_the_first_faults():
    trace = {}
    with pytest.raises(Fault, match="conv_prog_full_cnt"):
        ZynqV1().run(filtered("fc", (16385, 1, 1), (33, 16385, 1, 1)), trace)
    assert [job["fields"]["conv_filter_number"] for job in trace["jobs"]] == [32, 1]


def test_a_defect_of_the_other_generation_is_unknown():
    with pytest.raises(UsageError, match="unknown defect"):
        ZynqV1(["v2-fc-stale-bias"])


@pytest.mark.parametrize("channels", [1, 8185])  # the second is too many for one buffered window
def test_a_pad_defect_that_leaves_no_window_is_a_fault(channels):
    x, weight = np.ones((1, channels, 1, 2), np.float16), np.ones((1, channels, 4, 4), np.float32)
    params = {"stride_h": 2, "stride_w": 2, "pad_h": 1, "pad_w": 2}
    deconv = kfuzz.Case("zynq.deconv", params, {"x": x, "weight": weight})
    with pytest.raises(kfuzz.Fault) as caught:
        kfuzz.evaluate(deconv, "zynq-v1", fix="window-too-large")
    assert caught.value.site == "empty image"
