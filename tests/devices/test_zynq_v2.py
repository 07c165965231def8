"""The V2 model through the Target interface, judged as V1 is."""

import numpy as np
import pytest
from devices.test_zynq_v1 import case, data, ew_add, filtered, pool, verdict

from kfuzz.devices.zynq.mobile import TRACE_ONLY, ZynqV2

EXAMPLES = [
    ("v2-fc-stale-bias", filtered("fc", (3, 1, 1), (2, 3, 1, 1)), "use-after-free: bias_scale"),
    ("v2-ew-relu-dropped", ew_add(3, 2, 2, relu=True), "wrong"),
    ("output-not-flushed", pool((1, 2, 2), 2, mode="max", evict=True), "wrong"),
    ("fc-chw-order", filtered("fc", (2, 1, 2), (3, 2, 1, 2)), "wrong"),
    ("pool-reciprocal-range", pool((1, 129, 129), 129, mode="avg"), "wrong"),
]


def jobs(defects, example):
    """The jobs of a run whose result is right."""
    assert verdict(ZynqV2(defects), example) == "right"
    trace = {}
    ZynqV2(defects).run(example, trace)
    return trace["jobs"]


@pytest.mark.parametrize(("name", "example", "harm"), EXAMPLES, ids=[e[0] for e in EXAMPLES])
def test_a_defect_shows_alone_and_goes_with_its_repair(name, example, harm):
    repaired = ZynqV2(())
    assert verdict(repaired, example) == "right"
    assert name in repaired.defects.consulted
    assert verdict(repaired.keeping([name]), example) == harm


def test_every_defect_that_can_show_has_an_example():
    assert {name for name, _, _ in EXAMPLES} == {d.name for d in ZynqV2.catalogue} - TRACE_ONLY


def test_the_swapped_scratch_size_shows_only_in_the_job():
    example = filtered("conv", (1, 1, 1), (17, 1, 1, 1))
    assert jobs(["v2-scratch-swapped"], example)[0]["fields"]["free_space_bytes"] == 128
    assert jobs([], example)[0]["fields"]["free_space_bytes"] == 256


def test_a_zero_filter_shows_only_in_the_job():
    example = filtered("conv", (1, 2, 2), (2, 1, 1, 1))
    example.inputs["weight"][...] = 0
    assert jobs(["zero-filter"], example)[0]["buffers"]["filter_scale"].tolist() == [0, np.inf]
    assert np.isfinite(jobs([], example)[0]["buffers"]["filter_scale"]).all()


def test_repaired_groups_run_as_packs_of_one_group():
    example = filtered("conv", (200, 3, 2), (15, 40, 2, 1), groups=5)
    for defects, expected in ((["v2-groups-ignored"], [(5, 200)]), ([], [(1, 120), (1, 80)])):
        fields = [job["fields"] for job in jobs(defects, example)]
        assert [(each["group_num"], each["image_channels"]) for each in fields] == expected


@pytest.mark.parametrize(
    "example",
    [
        filtered("conv", (17, 5, 4), (20, 17, 2, 3), stride_h=2, pad_w=5, relu=True),
        pool((33, 5, 6), 3, mode="avg", stride_h=2, pad_w=1),
        pool((1, 182, 182), 182, mode="max"),  # its mode has a field of its own
        filtered("conv", (1, 2**17 + 1, 1), (2, 1, 2**17 + 1, 1)),  # 512 MiB when padded
        ew_add(129, 3, 1),
        ew_add(3, 2, 2, const0=-0.75, const1=3.0),
        case("bypass", {"x": data(1, 3, 2, 5, dtype=np.float32)}),
        case("concat", {"x0": data(1, 15, 2, 2) / 4, "x1": data(1, 5, 2, 2)}),
    ],
    ids=lambda example: example.kernel,
)
def test_the_shipped_driver_is_right_where_no_defect_does_harm(example):
    assert verdict(ZynqV2(), example) == "right"


@pytest.mark.parametrize(
    "example",
    [
        case("bypass", {"x": data(1, 1, 1, 1)}),
        case("bypass", {"x": data(1, 1, 1, 1, dtype=np.float32)}, out_dtype="float32"),
        case("split", {"x": data(1, 2, 1, 1)}, sections=[1, 1]),
        filtered("conv", (1, 800, 800), (1, 1, 800, 800)),  # its padded filter takes 2.4 GiB
    ],
)
def test_a_case_outside_the_limits_is_refused(example):
    assert verdict(ZynqV2(), example) == "refused"
