import os
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from kfuzz.core.casefile import CaseRecord
from kfuzz.core.finding import Finding, Mismatch, Plane, Point, Trigger
from kfuzz.core.results import PastRun, Subject, Summary, Tally
from kfuzz.core.tensors import TensorRecord
from kfuzz.output import drawing, html, junit, markdown

MARKUP = '"></code></pre><img class=planted src=x><script>console.error("ran")</script>'
NOT_XML = "\x00\x1b\ud800\uffff]]>&"
PLANE = {"height": 2, "width": 3, "kernel_h": 2, "kernel_w": 2}


def finding(name="f", kernel="cv18xx.max_pool", x=None, **fields):
    x = x or TensorRecord("int8", [1, 1, 2, 3], hex="0102030405ff")
    case = CaseRecord(kernel=kernel, params={"kernel_w": 2}, inputs={"x": x})
    defaults = {"kind": "mismatch", "known": [], "target": "mine"}
    return Finding(format=1, id=name, case=case, **defaults | fields)


def wrong_at(row, column, plane=None):
    return Mismatch("y", [Point([0, 0, row, column], "1", "2")], [], plane)


def run(findings=(), **fields):
    subject = Subject("cv18xx.max_pool", "mine")
    defaults = {
        "status": "complete",
        "new": [each.id for each in findings if not each.known],
        "known": [each.id for each in findings if each.known],
        "tallies": [Tally(subject, cases=9, bins={"a": "pads", "b": "pads"}, hits={"a": 9})],
    }
    counts = {"seconds": 1.5, "cases": 9, "failed": 0, "refused": 0}
    started = "2026-01-02T03:04:05+00:00"
    return Summary(format=1, seed=7, started=started, shard=None, **counts, **defaults | fields)


def run_full_of(text):
    """A run with this text wherever a target or a user can put some."""
    plane = Plane([0, 0, 0, 0], [["1", text]], [["2", "nan"]], [[True, True]])
    new = finding(
        text,
        kernel=text,
        target=text,
        against=text,
        message=text,
        stack=text,
        replay=text,
        trigger=Trigger([text], also=[[text]]),
        mismatch=wrong_at(0, 1, plane),
        trace={"plan": {text: text}, "jobs": [{"fields": {text: text}}]},
        facts=PLANE,
    )
    findings = [new, finding("old", known=["accepted"], reason=text)]
    summary = run(
        findings,
        fixed=[finding("gone", target=text)],
        problems=[text],
        notes=[text],
        history=[PastRun(text, 1, text, 9, 1, 0, 0, 0.5)],
        tallies=[Tally(Subject(text, text, text), 9, refused=1, refusal=text, bins={text: text})],
    )
    return summary, findings


@pytest.mark.slow
def test_a_browser_shows_markup_as_text_and_fetches_nothing(tmp_path):
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip("needs chromium on PATH")
    assert chromium, "KFUZZ_REQUIRE_TOOLS is set, and chromium is not on PATH"
    from playwright.sync_api import sync_playwright

    file = tmp_path / "report.html"
    file.write_text(html.render(*run_full_of(MARKUP)), encoding="utf-8")
    errors, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(
            viewport={"width": 380, "height": 800}, offline=True, permissions=["clipboard-read"]
        )
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())

        assert page.locator(".planted").count() == 0
        assert f"on {MARKUP}" in page.inner_text("#new .finding > summary")
        assert page.inner_text("#new .lines") == page.inner_text("#new pre") == MARKUP
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.click("#new button")
        page.wait_for_selector("button:text('Copied')")
        assert page.evaluate("navigator.clipboard.readText()") == MARKUP
        browser.close()
    assert errors == []
    assert requests == [file.as_uri()]


def test_200_large_findings_stay_under_10_mb():
    values = [["-1.23456789e-05"] * 12] * 12
    plane = Plane([0, 0, 100, 100], values, [["9.87654321e+20"] * 12] * 12, [[True] * 12] * 12)
    job = {"fields": {f"conv_image_amount_per_row_{n}": 2**40 for n in range(35)}}
    large = finding(
        x=TensorRecord("float32", [1, 1, 1000, 1000], hex="0000803f" * 10**6),
        message="<wrong> " * 10**4,
        stack='  File "kernel.py", line 1, in <module>\n' * 10**4,
        mismatch=wrong_at(106, 106, plane),
        trace={"job_count": 900, "jobs": [job] * 3},
        facts={"height": 1000, "width": 1000, "kernel_h": 300, "kernel_w": 300},
    )
    findings = [replace(large, id=f"f{n}") for n in range(200)]
    page = html.render(run(findings), findings)
    assert page.count('class="heat"') == 600
    assert len(page.encode()) < 10**7
    assert len(markdown.render(run(findings), findings)) < 10**4


def test_junit_fails_only_the_pairings_with_new_findings():
    findings = [
        finding("a", message="first"),
        finding("b", message="second", x=TensorRecord("int8", [2**13, 2**13], seed=1)),
        finding("c", target="theirs", known=["accepted"]),
        finding("d", target="untallied"),
    ]
    subjects = [Subject("cv18xx.max_pool", target) for target in ("mine", "theirs")]
    tallies = [Tally(subject, cases=9) for subject in subjects]
    tallies.append(Tally(replace(subjects[0], where=("relu",)), cases=1))
    tallies.append(Tally(Subject("cv18xx.max_pool", "fussy"), refused=9))
    suite = ElementTree.fromstring(junit.render(run(findings, tallies=tallies), findings))[0]

    outcomes = [
        (case.get("name"), [each.tag for each in case if each.tag != "system-out"])
        for case in suite.iter("testcase")
    ]
    assert outcomes == [
        ("the run is complete", []),
        ("mine", ["failure"]),
        ("theirs", []),
        ("fussy", ["skipped"]),
        ("untallied", ["failure"]),
    ]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["5", "2", "0"]
    failure = suite.find("testcase[@name='mine']/failure").text
    assert all(word in failure for word in ("first", "second", "int8[8192, 8192]"))


def test_characters_that_files_cannot_hold_are_spelled_out():
    summary, findings = run_full_of(NOT_XML)
    spelled = r"\x00\x1b\ud800\uffff"
    root = ElementTree.fromstring(junit.render(summary, findings).encode())
    assert root.find(".//failure").get("message").endswith(f"{spelled}]]>&")
    for module in (html, markdown):
        assert spelled.encode() in module.render(summary, findings).encode()


def test_markdown_quotes_what_it_is_given():
    text = "`` <img src=x> [link](x) *loud* | `\n```\n# heading\n"
    tokens = MarkdownIt().parse(markdown.render(*run_full_of(text)))
    inline = [child for token in tokens for child in token.children or []]
    assert not {each.type for each in tokens + inline} & {"html_inline", "link_open", "em_open"}
    assert not any(token.tag == "h1" for token in tokens)
    assert " ".join(text.split()) in [each.content for each in inline if each.type == "code_inline"]
    fenced = [token.content for token in tokens if token.type == "fence"]
    assert fenced == [f"{text}\n", "Cases refused: 10%.\n", f"{text}\n"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"status": "running"}, "killed"),
        ({"status": "interrupted", "tallies": []}, "interrupted"),
        ({"status": "incomplete"}, "missing"),
        ({"problems": ["shard 2 of 4 is absent"]}, "shard 2 of 4 is absent"),
        ({"new": ["lost-1234"], "tallies": []}, "lost-1234"),
    ],
)
def test_a_run_that_is_no_pass_never_looks_like_one(fields, said):
    for module in (html, markdown):
        assert "Passed" in module.render(run(), [])
        report = module.render(run(**fields), [])
        assert said in report
        assert "passed" not in report.lower()
    assert said in ElementTree.fromstring(junit.render(run(**fields), [])).find(".//error").text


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
    assert roles(drawing.window(finding(facts=PLANE | {"kernel_w": 5})).columns) == "xxx!!"
    assert drawing.window(finding(facts={"height": 2, "width": 3})) is None


def test_the_difference_shows_errors_that_have_no_size():
    expected, actual = ["3", "0", "1", "inf"], ["1", "-0", "nan", "inf"]
    *_, gaps = drawing.heat_maps(Plane([0, 0], [expected], [actual], [[True, True, True, False]]))
    assert [cell.text for cell in gaps.rows[0]] == ["-2", "≠", "nan", "0"]
