"""A drawing shows the place that is wrong, or there is none."""

import numpy as np
import pytest
from output.support import PLANE, finding, run, wrong_at
from release_0_1.support import SAMPLES

from kfuzz.core.finding import Plane
from kfuzz.core.oracle import Difference, Expected
from kfuzz.engine.diagnose import describe
from kfuzz.engine.finding_files import read_finding
from kfuzz.output import drawing, html
from kfuzz.output.drawing import Overrun


def roles(axis):
    letters = {"input": "x", "inserted": "0", "padding": "-", "outside": "!"}
    return "".join(letters[axis.role(position)] for position in axis.shown)


def test_the_window_is_that_of_the_first_wrong_output():
    steps = {"ins_w": 1, "ins_last_w": 2, "pad_left": 1, "stride_w": 3, "dilation_w": 2}
    view = drawing.window(finding(facts=PLANE | steps | {"pad_bottom": 1}, mismatch=wrong_at(0, 1)))
    assert (roles(view.rows), view.rows.taps()) == ("xx-", [0, 1])
    assert (roles(view.columns), view.columns.taps()) == ("-x0x0x00", [3, 5])


def test_a_deconvolution_is_drawn_over_inserted_zeros():
    facts = PLANE | {"stride_w": 3, "pad_w": 2, "stride_h": 2}
    view = drawing.window(finding(kernel="zynq.deconv", facts=facts, mismatch=wrong_at(3, 1)))
    assert (roles(view.rows), view.rows.taps()) == ("-x0x-", [3, 4])
    assert (roles(view.columns), view.columns.taps()) == ("00x00", [1, 2])


def test_windows_that_are_far_away_too_large_or_absent():
    far = drawing.window(finding(facts=PLANE | {"width": 5000}, mismatch=wrong_at(0, 4000)))
    assert far.cropped
    assert far.columns.taps() == [4000, 4001]
    too_wide = drawing.window(finding(facts=PLANE | {"kernel_w": 5}, mismatch=wrong_at(0, 0)))
    assert roles(too_wide.columns) == "xxx!!"
    assert drawing.window(finding(facts={"height": 2, "width": 3}, mismatch=wrong_at(0, 0))) is None


def test_the_difference_shows_errors_that_have_no_size():
    expected, actual = ["3", "0", "1", "inf"], ["1", "-0", "nan", "inf"]
    *_, gaps = drawing.heat_maps(Plane([0, 0], [expected], [actual], [[True, True, True, False]]))
    assert [cell.text for cell in gaps.rows[0]] == ["-2", "≠", "nan", "0"]


def page_of(one):
    return " ".join(html.render(run([one]), [one]).split())


@pytest.mark.parametrize("kind", ["overrun", "crash", "hang"])
def test_a_failure_with_no_wrong_output_gets_no_window(kind):
    assert "<figure" not in page_of(
        finding(kind=kind, message="wrote past the end of y", facts=PLANE)
    )


@pytest.mark.parametrize(
    ("kind", "message", "stray", "gap"),
    [
        ("overrun", "read past the end of x, at byte 12 of 9 in f (a.c:3)", ("x", 9, 12, 12), 3),
        ("overrun", "wrote before the start of y, at byte -1 of 4", ("y", 4, -1, -1), 0),
        (
            "out-of-bounds",
            "bytes 0 to 128 of bias are used, but it has 64",
            ("bias", 64, 64, 127),
            0,
        ),
    ],
)
def test_an_overrun_is_the_buffer_and_the_bytes_outside_it(kind, message, stray, gap):
    drawn = drawing.overrun(finding(kind=kind, message=message))
    assert (drawn, drawn.gap) == (Overrun(*stray), gap)


def wrong_in(shape, *where):
    expected = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    actual = expected.copy()
    actual[where] = -1
    difference = Difference(
        output="y", expected=Expected(expected), actual=actual, wrong=actual != expected
    )
    return finding(mismatch=describe.wrong_values(difference))


@pytest.mark.parametrize(
    ("shape", "where", "index", "wrong"),
    [
        ((1, 9, 1, 1), (0, 8), "0, channel, 0, 0", [[0] * 8 + [1]]),
        ((1, 3, 2, 2), (0, 2), "0, channel, 0, column", [[0, 0], [0, 0], [1, 1]]),
        ((2, 2, 2, 3), (..., 2), "0, 0, row, column", [[0, 0, 1], [0, 0, 1]]),
        ((2, 1, 2, 1), (1,), "image, 0, row, 0", [[0, 0], [1, 1]]),
        ((3,), (1,), "i", [[0, 1, 0]]),
    ],
)
def test_the_maps_run_along_the_axes_that_confine_the_error(shape, where, index, wrong):
    one = wrong_in(shape, *where)
    assert one.mismatch.plane.wrong == wrong
    assert f"y[{index}], with wrong elements" in page_of(one)
    assert "ropped" not in page_of(one)


def test_cropped_maps_say_so_and_hold_the_wrong_element():
    one = wrong_in((1, 40, 1, 2), 0, 30, 0, 1)
    plane = one.mismatch.plane
    assert (plane.corner, plane.expected[6], plane.actual[6]) == (
        [0, 24, 0, 0],
        ["60", "61"],
        ["60", "-1"],
    )
    assert "Cropped to channels 24 to 35 of 40." in page_of(one)


def test_one_cell_gets_no_maps():
    assert 'class="heat"' not in page_of(wrong_in((1, 1, 1, 1), 0))


def test_the_maps_of_release_0_1_lie_on_the_last_two_axes():
    assert "y[i, j], with" in page_of(read_finding(SAMPLES / "findings/unwritten.json"))
    row = Plane([0, 3, 0, 20], [["1"] * 12], [["2"] * 12], [[True] * 12])
    page = page_of(finding(mismatch=wrong_at(0, 26, row)))
    assert "y[0, 3, row, column]" in page
    assert "Perhaps cropped to columns 20 to 31." in page
