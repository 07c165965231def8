from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from output.support import NOT_XML, finding, run, run_full_of, wrong_at

from kfuzz.core.finding import Check, Plane, Trigger
from kfuzz.core.results import Cause, Obstacle, Subject, Tally
from kfuzz.core.tensors import TensorRecord
from kfuzz.output import finding_text, html, junit, markdown, trigger_text


@pytest.mark.slow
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


def test_a_provisional_finding_is_marked_in_every_format():
    trigger = Trigger(["stride_w > 2"], check=Check(40, 39, 30, 1))
    replay = "kfuzz replay out/findings/f.json"
    findings = [finding(provisional=True, trigger=trigger, replay=replay)]
    for module in (html, markdown):
        report = module.render(run(findings), findings)
        assert finding_text.PROVISIONAL in report
        assert trigger_text.how_well(trigger) in report
        assert "kfuzz shrink out/findings/f.json" in report
        assert "kfuzz accept" not in report
    failure = ElementTree.fromstring(junit.render(run(findings), findings)).find(".//failure")
    assert failure.get("message").startswith("1 new finding (provisional)")


def test_a_vendor_defect_whose_shrinking_was_cut_short_is_not_provisional():
    name = "max-pool-floor"
    replay = f"kfuzz replay out/findings/{name}.json"
    found = finding(name, known=[name], shrunk=True, provisional=True, replay=replay)
    for report in (html.render(run([found]), [found]), finding_text.describe(found)):
        assert "provisional" not in report.lower()
        assert "kfuzz shrink" not in report
        assert "not fully shrunk" in report


def test_a_card_explains_the_event_in_its_trigger():
    found = finding(trigger=Trigger(["negative_maximum"]))
    assert "A maximum is negative" in html.render(run([found]), [found])


def test_a_finding_that_is_now_refused_is_not_called_fixed():
    summary = run(fixed=[finding("gone", fixed=True, message="now refused: too wide")])
    report = markdown.render(summary, [])
    assert "0 fixed, 1 now refused" in report
    assert "### Now refused\n\n- `gone`, `cv18xx.max_pool` on `mine`: `too wide`" in report
    assert "Now refused: gone" in junit.render(summary, [])
    assert "pass now" not in html.render(summary, [])


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("cc (cc (Debian 12.2.0-14) 12.2.0)", "cc (Debian 12.2.0-14) 12.2.0"),
        ("ccache cc (Debian clang version 14)", "Debian clang version 14, run as ccache cc"),
    ],
)
def test_the_compiler_is_named_once(stored, shown):
    built = finding(build={"compiler": stored, "flags": "-O1"})
    assert finding_text.build(built) == f"compiler {shown}; flags -O1"


def test_only_bins_that_are_ruled_out_are_left_off_a_page():
    holes = {f"hole == {number}": "sizes" for number in range(400)}
    ruled_out = {f"limit == {number}": Obstacle(Cause.LIMIT, "sizes") for number in range(400)}
    tally = Tally(Subject("cv18xx.max_pool", "mine"), 9, bins=holes, obstacles=ruled_out)
    page = html.render(run(tallies=[tally]), [])
    assert all(f">{name}<" in page for name in holes)
    assert sum(f">{name}<" in page for name in ruled_out) == 300
    assert "100 more are ruled out" in page
    assert "<code>kfuzz coverage .</code>" in page
