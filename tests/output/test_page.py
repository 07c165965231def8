"""The HTML report, as Chromium shows it."""

import pytest
from output.support import MARKUP, copied, finding, run, run_full_of, wrong_at
from release_0_1.support import SAMPLES

from kfuzz.core.finding import Plane, Trigger
from kfuzz.core.results import PastRun, Subject, Tally
from kfuzz.devices.defects import VENDOR_DEFECTS
from kfuzz.engine.finding_files import read_finding

pytestmark = pytest.mark.slow

PHONE = 390
CHIPS = ("cv180x", "cv181x", "cv182x", "cv183x")
FLOOR, FILL = "max-pool-floor", "bf16-fill-integer"


def busy_night():
    """Findings of every status. Both vendor defects were shrunk on cv180x."""
    values = [["1"] * 11 + ["-1.23456789e-05"]]
    plane = Plane(
        [0, 0, 0, 0], values, [["1"] * 12], [[False] * 11 + [True]], [2, 3], [1, 1, 1, 30]
    )
    findings = [
        finding("stride", trigger=Trigger(["stride_w > 2"]), mismatch=wrong_at(0, 11, plane)),
        finding(
            "abort", kind="crash", message="killed by SIGABRT", replay="kfuzz replay abort.json"
        ),
        finding("pad", trigger=Trigger(["pad_top > 0"], independent=["batch"])),
        finding("conv", kernel="nn.conv2d", trigger=Trigger(["batch > 1"])),
        finding("old", known=["accepted"], reason="Ticket 412"),
        finding(FLOOR, known=[FLOOR], target="cv180x", hits=290),
        finding(FILL, known=[FILL], target="cv180x", hits=5),
    ]
    hits = [{FLOOR: 90, FILL: 5}, {FLOOR: 200}, {}, {}]
    tallies = [
        Tally(Subject("cv18xx.max_pool", chip), 200, failed=sum(each.values()), defect_hits=each)
        for chip, each in zip(CHIPS, hits, strict=True)
    ]
    fixed = [finding("gone", fixed=True), finding("shut", fixed=True, message="now refused: no")]
    history = [PastRun("2026-01-01T03:04:05+00:00", 1234567890, "complete", 1234567, 3, 44, 1, 0.9)]
    return run(findings, tallies=tallies, fixed=fixed, history=history), findings


def shown(page, within="main"):
    cards = page.locator(f"{within} .finding:visible").all()
    return [card.get_attribute("id").removeprefix("finding-") for card in cards]


def is_unfolded(page, name):
    return page.locator(f"#finding-{name} > .body").is_visible()


def is_on_screen(locator):
    box = locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= PHONE


def test_markup_is_shown_as_text(open_report):
    page = open_report(*run_full_of(MARKUP), width=PHONE)
    assert page.locator(".planted").count() == 0
    assert f"against {MARKUP}" in page.inner_text("#new .finding > summary")
    assert page.inner_text("#new .lines") == page.inner_text("#new pre") == MARKUP
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert copied(page, page.locator("#new .command button")) == MARKUP
    page.select_option("[name=group]", "kernel")
    assert page.locator("#regrouped h2").first.inner_text() == f"{MARKUP} 1"
    assert page.locator(".planted").count() == 0


def test_search_finds_what_sets_a_finding_apart(open_report):
    page = open_report(*busy_night())
    for words, found in [
        ("stride_w > 2", ["stride"]),
        ("sigabrt crash", ["abort"]),
        ("ticket", ["old"]),
        ("fill value", [FLOOR]),
        ("batch", ["conv"]),  # and not the one that is independent of it
        ("no such thing", []),
    ]:
        page.fill("[name=search]", words)
        assert shown(page) == found
        assert page.inner_text("#tools output") == f"{len(found)} of 9 findings shown"


def test_filters_narrow_the_list_and_grouping_sorts_it(open_report):
    page = open_report(*busy_night())
    everything = shown(page)
    page.select_option("[name=target]", "cv181x")
    assert shown(page) == [FLOOR]
    page.click("[name=clear]")
    page.select_option("[name=status]", "new")
    page.select_option("[name=kind]", "mismatch")
    page.select_option("[name=group]", "kernel")
    assert page.locator("#regrouped h2").all_inner_texts() == ["cv18xx.max_pool 2", "nn.conv2d 1"]
    assert shown(page, "#regrouped") == shown(page) == ["stride", "pad", "conv"]
    page.select_option("[name=kernel]", "nn.conv2d")
    assert page.locator("#regrouped h2:visible").all_inner_texts() == ["nn.conv2d 1"]
    page.click("[name=clear]")
    assert shown(page) == everything


def test_a_copied_link_opens_its_finding(open_report):
    page = open_report(*busy_night())
    page.click("#finding-old > summary")
    link = copied(page, page.locator("#finding-old .copy-link"))
    page.goto("about:blank")
    page.goto(link)
    assert [name for name in shown(page) if is_unfolded(page, name)] == ["old"]


def test_a_link_reopens_a_card_that_is_folded_or_filtered_out(open_report):
    page = open_report(*busy_night())
    link = page.locator(f".grid a.tag[href='#finding-{FLOOR}']")
    link.click()
    page.click(f"#finding-{FLOOR} > summary")
    assert not is_unfolded(page, FLOOR)
    link.click()
    assert is_unfolded(page, FLOOR)
    page.fill("[name=search]", "ticket")
    link.click()
    assert is_unfolded(page, FLOOR)


def test_a_related_finding_is_a_click_away(open_report):
    summary, findings = busy_night()
    findings[0].related = ["old"]
    page = open_report(summary, findings, fragment="#finding-stride")
    page.click("#finding-stride a:text-is('old')")
    page.locator("#finding-old > .body").wait_for()
    assert [name for name in shown(page) if is_unfolded(page, name)] == ["stride", "old"]


def test_a_vendor_defect_is_explained_and_counted_for_each_chip(open_report):
    page = open_report(*busy_night(), fragment=f"#finding-{FLOOR}")
    card, defect = page.inner_text(f"#finding-{FLOOR}"), VENDOR_DEFECTS[FLOOR]
    assert f"Trigger\n{defect.strikes}\nEffect\n{defect.reason}\nRepair\n{defect.repair}" in card
    assert "290 cases in the whole run" in card
    assert page.locator(f"#finding-{FLOOR} .places li").all_inner_texts() == [
        "cv18xx.max_pool on cv180x: 90 of 200 cases",
        "cv18xx.max_pool on cv181x: 200 of 200 cases",
    ]
    page.click(".grid summary:text('known only')")
    listed = page.locator(".grid details[open] small").all_inner_texts()
    assert listed == [f"{FLOOR} 90", f"{FILL} 5"]


def test_a_vendor_defect_of_release_0_1_has_its_jobs_and_only_the_whole_count(open_report):
    old = read_finding(SAMPLES / "findings/vendor-jobs.json")
    tallies = [
        Tally(Subject("zynq.ew_add", target), 9, failed=2) for target in ("zynq-v1", "zynq-v2")
    ]
    page = open_report(run([old], tallies=tallies), [old], fragment=f"#finding-{old.id}")
    page.click('summary:text("The device\'s jobs")')
    card = page.inner_text(".finding")
    assert "4 cases whose kernel and chip were not recorded" in card
    assert "relu_enabled" in card
    links = [each.get_attribute("href") for each in page.locator(".grid a").all()]
    assert links == ["#vendors", f"#finding-{old.id}"]


def test_the_header_the_cards_and_the_trend_explain_their_words(open_report):
    page = open_report(*busy_night())
    counts = ["4 new", "1 fixed", "1 now refused", "1 accepted", "2 vendor defects"]
    assert page.locator("nav a").all_inner_texts()[:5] == counts
    for link in page.locator("nav a").all()[:5]:
        tag = page.locator(f"{link.get_attribute('href')} .tag").first.inner_text()
        assert tag in link.inner_text()
    assert page.locator("#finding-abort .label").first.text_content() == "Replay it"
    colours = "(all, part) => all.map(each => getComputedStyle(each, part).backgroundColor)"
    keys = page.locator(".legend .key").evaluate_all(colours, "::before")
    assert keys == page.locator(".stack").first.locator("i").evaluate_all(colours)
    assert len(set(keys)) == 3


def test_a_phone_shows_the_counts_the_row_names_and_the_wrong_cell(open_report):
    page = open_report(*busy_night(), width=PHONE)
    page.click("[name=unfold]")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert all(map(is_on_screen, page.locator(".trend td").all()))
    grid = page.locator("#kernels .scroll").first
    assert grid.evaluate("grid => (grid.scrollLeft = 1000, grid.scrollLeft)") > 100
    assert is_on_screen(grid.locator("th[scope=row]"))
    page.wait_for_function("() => document.querySelector('.maps .scroll').scrollLeft > 0")
    assert is_on_screen(page.locator(".heat .bad").first)


def test_the_columns_of_the_three_maps_line_up(open_report):
    page = open_report(*busy_night(), fragment="#finding-stride")
    lefts = "cells => cells.map(cell => cell.getBoundingClientRect().left)"
    expected, actual, gaps = (
        table.locator("td").evaluate_all(lefts) for table in page.locator(".heat").all()
    )
    assert expected == actual == gaps


def test_without_scripts_links_open_cards_and_no_dead_control_shows(open_report):
    page = open_report(*busy_night(), width=PHONE, scripts=False)
    assert len(shown(page)) == 9
    page.click(f".grid a.tag[href='#finding-{FLOOR}']")
    assert is_unfolded(page, FLOOR)
    page.click("#finding-abort > summary")
    assert (
        page.locator("#finding-abort .command code").first.inner_text() == "kfuzz replay abort.json"
    )
    assert page.locator("button:visible, input:visible, select:visible").count() == 0
