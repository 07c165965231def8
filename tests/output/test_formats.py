"""The table of kernels by format, and the search for a format."""

import pytest
from output.support import finding, run

from kfuzz.core.finding import Trigger
from kfuzz.core.results import Counts, Subject, Tally
from kfuzz.output import text

slow = pytest.mark.slow
FLOATS = ("float32", "float16", "bfloat16")


def library():
    """A run of thirty kernels, of which the last few have findings."""

    def tally(kernel, failing=(), **more):
        counts = {dtype: Counts(9, 3 * (dtype in failing)) for dtype in FLOATS}
        return Tally(Subject(kernel, "mine"), 27, failed=3 * len(failing), by_dtype=counts | more)

    def found(name, kernel, dtype, needs, **fields):
        trigger = None if needs is None else Trigger(needs)
        return finding(name, kernel, facts={"dtype": dtype}, trigger=trigger, **fields)

    tallies = [tally(f"my.sound{number}") for number in range(26)]
    tallies += [
        tally("my.cast", int4=Counts()),
        tally("my.add", FLOATS),
        tally("my.exp", ["float16", "bfloat16"]),
        tally("my.sum", ["float32", "float16"]),
    ]
    findings = [
        found("tail", "my.add", "float32", ["n > 16"]),
        found("brain", "my.exp", "bfloat16", ["n > 1 and dtype == 'bfloat16'"]),
        found("half", "my.exp", "float16", ["dtype == 'float16'"], known=["accepted"]),
        found("vague", "my.sum", "float32", None),
        found("old", "my.sum", "float16", ["dtype == 'float16'"], known=["accepted"]),
    ]
    return run(findings, tallies=tallies), findings


def cell(page, kernel, dtype):
    column = page.locator("#formats th[scope=col]").all_inner_texts().index(dtype)
    return page.locator(f"#formats tr:has(th:text-is('{kernel}')) td").nth(column)


def wait_until_in_view(page, locator):
    page.wait_for_function(
        "e => e.getBoundingClientRect().top >= 0 && e.getBoundingClientRect().top < innerHeight",
        arg=locator.element_handle(),
        timeout=5000,
    )


@slow
@pytest.mark.parametrize("scripts", [True, False])
def test_a_cell_opens_its_finding(open_report, scripts):
    page = open_report(*library(), scripts=scripts)
    cell(page, "my.exp", "float16").click(position={"x": 2, "y": 2})
    assert page.url.endswith("#finding-half")
    page.locator("#finding-half > .body").wait_for()


@slow
def test_back_returns_to_the_cell(open_report):
    page = open_report(*library())
    page.set_viewport_size({"width": 1200, "height": 300})
    first, second = cell(page, "my.exp", "float16"), cell(page, "my.add", "float16")
    for clicked, name in ((first, "half"), (second, "tail")):
        clicked.click()
        wait_until_in_view(page, page.locator(f"#finding-{name} > .body"))
    # The first Back leads to an address that names the earlier finding, and not the table.
    for clicked in (second, first):
        page.go_back()
        wait_until_in_view(page, clicked)


@slow
def test_every_format_has_a_column_and_only_new_failures_are_red(open_report):
    page = open_report(*library())
    assert cell(page, "my.cast", "int4").inner_text() == "not tested"
    assert cell(page, "my.add", "int4").inner_text() == ""

    def look(kernel, dtype):
        tag = cell(page, kernel, dtype).locator(".tag")
        return tag.inner_text(), tag.evaluate("tag => getComputedStyle(tag).color")

    red, grey = look("my.add", "float32")[1], look("my.cast", "int4")[1]
    assert red != grey
    assert look("my.exp", "float16") == ("3 accepted", grey)
    assert look("my.exp", "bfloat16") == ("3 failed", red)
    # A new finding with no trigger may lie beside the accepted one.
    assert look("my.sum", "float16") == ("3 failed", red)
    links = cell(page, "my.sum", "float16").locator("a").all()
    assert [link.get_attribute("href") for link in links] == ["#finding-vague", "#finding-old"]


@slow
def test_a_search_for_a_format_finds_what_fails_in_it(open_report):
    page = open_report(*library())
    for word, names in [
        ("float16", {"tail", "half", "vague", "old"}),
        ("bfloat16", {"tail", "brain"}),
    ]:
        page.fill("[name=search]", word)
        shown = {card.get_attribute("id") for card in page.locator(".finding:visible").all()}
        assert shown == {f"finding-{name}" for name in names}
    assert "float32, and perhaps in float16" in page.text_content("#finding-vague")


def test_the_terminal_names_every_format_and_tells_accepted_failures_apart(tmp_path):
    lines = next(text.report(*library(), tmp_path)).splitlines()
    assert lines[-1] == "Not tested in any kernel: int4."
    assert " ".join(lines[-3].split()) == "my.exp passed 3 accepted 3 failed"
