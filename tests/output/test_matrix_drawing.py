"""The drawing of a wrong matrix and its tile grid."""

import copy
import re

import pytest
from output.support import MARKUP, finding, run

from kfuzz.core.finding import Matrix, MatrixAxis, Mismatch, Point, Tile, Trigger
from kfuzz.output import html

MATRIX = ["row", "column"]


def drawn(matrix, name="f"):
    mismatch = Mismatch("y", [Point([0, 0], "1", "2")], [], axes=MATRIX, matrix=matrix)
    return finding(name, kernel="nn.matmul", mismatch=mismatch)


def figure_of(matrix):
    one = drawn(matrix)
    found = re.search('<figure class="matrix">.*?</figure>', html.render(run([one]), [one]), re.S)
    return found[0] if found else ""


def last_column(rows, columns, tile=None):
    sides = [MatrixAxis("row", rows, "m"), MatrixAxis("column", columns, "n", tile)]
    return Matrix([], sides, [[0, columns - 1, rows, 1]])


def test_there_is_no_grid_unless_a_tile_is_known():
    assert 'class="wrong"' in (plain := figure_of(last_column(3, 9)))
    assert "edges" not in plain
    assert 'class="edges" d="M96 0V72M192 0V72"' in figure_of(last_column(3, 9, Tile(4, "target")))


@pytest.mark.parametrize(
    "damage",
    [
        {"regions": [[0, 0, 1]]},
        {"regions": [[0, 8, 1, 2]]},
        {"regions": [[-1, 0, 1, 1]]},
        {"regions": [[0, 0, 1, 1]] * 10_000},
        {"regions": []},
        {"axes": []},
        {"axes": [MatrixAxis("row", 0), MatrixAxis("column", 9)]},
        {"axes": [MatrixAxis("row", 10**400), MatrixAxis("column", 9)]},
        {"inner": [MatrixAxis("k", -1)]},
    ],
)
def test_a_damaged_matrix_is_left_out(damage):
    matrix = copy.deepcopy(last_column(3, 9))
    for field, value in damage.items():
        setattr(matrix, field, value)
    assert figure_of(matrix) == ""


@pytest.mark.parametrize("size", [0, -4, 10**400])
def test_a_damaged_tile_costs_only_the_grid(size):
    assert figure_of(last_column(3, 9, Tile(size, "target"))) == figure_of(last_column(3, 9))


@pytest.mark.slow
def test_any_shape_reads_on_a_phone_without_scripts(open_report):
    shapes = [(1, 129), (300, 300), (5000, 2)]
    findings = [drawn(last_column(*each, Tile(2, "target")), f"f{each[0]}") for each in shapes]
    page = open_report(run(findings), findings, width=390, scripts=False)
    figures = page.locator(".matrix svg").all()
    assert len(figures) == len(shapes)
    for svg in figures:
        box, wrong = svg.bounding_box(), svg.locator(".wrong").bounding_box()
        assert box["width"] == int(svg.get_attribute("width"))  # so no label has shrunk
        assert box["x"] + box["width"] <= 390
        assert min(wrong["width"], wrong["height"]) > 2.9


def test_text_from_a_file_stays_text():
    side = MatrixAxis(MARKUP, 9, MARKUP, Tile(4, "trigger", MARKUP), [MARKUP])
    one = drawn(Matrix([], [side, side], [[0, 0, 1, 1]], inner=[side]))
    one.trigger = Trigger([MARKUP], any_data=True)
    one.mismatch.where, one.mismatch.pattern = MARKUP, [MARKUP]
    page = html.render(run([one]), [one])
    assert page.count('<figure class="matrix">') == 2
    assert "<img class=planted" not in page


def test_a_float_parameter_is_shown_short():
    one = finding(kernel="nn.attention")
    one.case.params = {"scale": 3**-0.5}
    assert ">scale=0.57735<" in html.render(run([one]), [one])
