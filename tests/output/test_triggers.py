"""What every report says of a trigger, of its confidence, and of an acceptance."""

import html as markup
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import ROOT
from msgspec.structs import replace
from output.support import finding, run

from kfuzz.core.finding import Check, Matrix, MatrixAxis, Mismatch, OtherSymptom, Tile, Trigger
from kfuzz.engine.finding_files import read_finding
from kfuzz.output import brief, finding_text, html, junit, markdown, text, trigger_text

STORED = ROOT / "tests/release_0_2/samples"
REPLAY = "kfuzz replay out/findings/f.json"
HOLDS, REFUTES = Check(40, 40, 90, 0), Check(20, 0, 20, 0)


def page_text(summary, findings):
    page = re.sub(r"<(script|style)>.*?</\1>", "", html.render(summary, findings), flags=re.DOTALL)
    return markup.unescape(re.sub(r"<[^>]*>", "", page.replace("</dt>", " ")))


def junit_text(summary, findings):
    root = ElementTree.fromstring(junit.render(summary, findings))
    return " ".join([*root.itertext(), *(each.get("message", "") for each in root.iter())])


# Pytest's own section is the verbose text.
REPORTS = {
    "brief": lambda *results: "\n".join(brief.report(*results, Path("out"))),
    "verbose": lambda *results: "\n".join(text.report(*results, Path("out"))),
    "html": page_text,
    "markdown": lambda *results: markdown.render(*results).replace("`", ""),
    "junit": junit_text,
}


@pytest.fixture(params=REPORTS)
def report(request):
    """Return a function that gives one report's words for some findings, on one line."""

    def words(*findings, **fields):
        return " ".join(REPORTS[request.param](run(findings, **fields), findings).split())

    return words


def diagnosed(name="f", **fields):
    return finding(name, **{"shrunk": True, "message": "y is wrong", "replay": REPLAY} | fields)


def accepted(**fields):
    return diagnosed(known=["accepted"], reason="Ticket 412", first_seen="2026-01-01", **fields)


def symptom(kind, *needs):
    return OtherSymptom(kind, "", "it died", "", list(needs), finding().case)


def test_a_confirmed_trigger_is_called_so(report):
    said = report(diagnosed(trigger=Trigger(["stride_w > 2"], confidence="confirmed", check=HOLDS)))
    assert "stride_w > 2" in said
    assert "confirmed: 40 of 40 fresh cases that meet it failed, and 0 of 90 outside it" in said
    assert "partial" not in said


@pytest.mark.parametrize("check", [Check(40, 40, 90, 7), None])
def test_a_partial_trigger_is_called_so(report, check):
    said = report(diagnosed(trigger=Trigger(["stride_w > 2"], any_data=True, check=check)))
    assert "partial trigger" in said
    assert ("partial: 40 of 40" if check else "partial: it was not tried") in said
    assert "confirmed" not in said


@pytest.mark.parametrize(
    ("fields", "caveat"),
    [
        ({"trigger": Trigger(["stride_w > 2"], check=HOLDS)}, "partial trigger"),
        ({}, "no trigger"),
        ({"repeats": False, "shrunk": False}, "does not repeat"),
        ({"shrunk": False}, "not shrunk"),
        ({"provisional": True}, "provisional"),
    ],
)
def test_every_headline_says_what_is_in_doubt(fields, caveat):
    sure = diagnosed("sure", trigger=Trigger(["batch > 1"], confidence="confirmed", check=HOLDS))
    findings = [diagnosed(**fields), sure]
    summary = run(findings)
    assert finding_text.headline(findings[0]).endswith(f"on mine ({caveat})")
    assert finding_text.headline(sure).endswith("on mine")
    assert f"NEW mismatch f on mine ({caveat}): " in REPORTS["brief"](summary, findings)
    assert f"on `mine` ({caveat})\n" in markdown.render(summary, findings)
    assert html.render(summary, findings).count(f'"tag warn">{caveat}<') == 1
    failure = ElementTree.fromstring(junit.render(summary, findings)).find(".//failure")
    assert caveat in failure.get("message")


def refuted_everywhere(**fields):
    """A finding with a refuted condition in each place where release 0.2 put it."""
    needs = ["width % 16 != 0", "negative_maximum"]
    tile = Tile(16, "trigger", needs[0])
    inner = [MatrixAxis("k", 20, "k", tile, ["x"])]
    matrix = Matrix([], [MatrixAxis("column", 20, "width", tile)], [[0, 16, 1, 4]], inner=inner)
    return diagnosed(
        mismatch=Mismatch("y", [], [], axes=["column"], matrix=matrix),
        other_symptoms=[symptom("crash", *needs)],
        **{name: Trigger(needs, check=check) for name, check in fields.items()},
    )


@pytest.mark.parametrize("field", ["trigger", "guess"])
def test_a_refuted_or_absent_trigger_is_printed_in_no_report(report, field):
    found = refuted_everywhere(**{field: REFUTES})
    first = diagnosed("first", trigger=Trigger(["batch > 1"], confidence="confirmed", check=HOLDS))
    assert "width % 16 != 0" in report(refuted_everywhere(trigger=HOLDS))
    assert trigger_text.NO_TRIGGER in report(found)
    gone = replace(found, fixed=True, known=["accepted"])
    for said in (report(found), report(first, found), report(fixed=[gone])):
        assert not re.search("% 16|Tiles of|negative_maximum|0 of 20", said)


@pytest.mark.parametrize(("name", "refuted"), [("refuted", "== 'float16'"), ("rare-data", "flip")])
def test_a_refuted_trigger_that_release_0_2_stored_is_printed_in_no_report(report, name, refuted):
    file = STORED / f"findings/{name}.json"
    assert refuted in file.read_text()
    said = report(read_finding(file))
    assert "no trigger" in said
    assert not re.search("needs|fresh cases|== 'float16'", said, re.IGNORECASE)


def test_an_accepted_trigger_that_was_refuted_is_shown_only_as_what_it_covers(report):
    said = report(read_finding(STORED / "accepted/my.add-b3cda565.json")).lower()
    assert "accepted where flip" in said.replace("accepted: ", "accepted ")
    assert not re.search("needs|fresh cases", said)


def test_a_finding_with_no_trigger_comes_with_an_accept_command_to_edit(report):
    said = report(diagnosed(facts={"stride_w": 3}))
    assert "kfuzz accept out/findings/f.json --where 'stride_w == 3'" in said
    assert "edit --where" in said


def test_a_replay_does_not_claim_that_there_is_no_trigger():
    assert "trigger" not in finding_text.describe(finding(shrunk=True, hits=0))


@pytest.mark.parametrize(
    ("failed", "words"), [(40, "fails on every case tried"), (35, "fails on 35 of 40 cases tried")]
)
def test_a_trigger_without_conditions_says_how_many_cases_fail(report, failed, words):
    said = report(diagnosed(trigger=Trigger([], ["batch > 1"], check=Check(40, failed, 0, 0))))
    assert f"{words}, among cases where batch > 1" in said
    assert "needs" not in said.lower()


def test_related_findings_name_each_other(report):
    said = report(diagnosed("one", related=["two"]), diagnosed("two", related=["one"]))
    assert "two fails alike, and may be the same bug" in said
    assert "one fails alike" in said or "related to one" in said


def with_many_parts(make):
    also = [[f"width == {n}"] for n in range(11, 17)]
    others = [symptom("crash", f"height == {n}") for n in range(11, 17)]
    long = [f"channels != {n}" for n in range(100, 180)]
    trigger = Trigger(long, ["batch > 1"], also, off_by_one=True, check=HOLDS)
    return make(trigger=trigger, other_symptoms=others)


def test_all_that_accepting_would_cover_is_printed(report):
    found = with_many_parts(diagnosed)
    said, trigger = report(found), found.trigger
    for needs in (trigger.needs, *trigger.also, *(each.needs for each in found.other_symptoms)):
        assert " and ".join(needs) in said


@pytest.mark.parametrize("beside", [[], [diagnosed("new")]])
def test_all_that_an_acceptance_covers_is_printed(report, beside):
    found = with_many_parts(accepted)
    said, lines = report(*beside, found), list(trigger_text.accepted_lines(found))
    assert lines[1] == "Accepted where width == 11 and batch > 1, if every error is off by one"
    assert len(lines) == 13
    assert [line for line in lines if line.removeprefix("Accepted ") not in said] == []


def test_an_acceptance_names_its_site_and_its_rule_but_a_known_entry_has_no_site():
    found = accepted(kind="exception", site="KeyError in f", trigger=Trigger(["batch > 1"]))
    (line,) = trigger_text.accepted_lines(replace(found, breaks="fits"))
    assert line == (
        "Accepted as exception (KeyError in f) where batch > 1, if the case breaks the rule fits"
    )
    (line,) = trigger_text.accepted_lines(replace(found, first_seen=""))
    assert line == "Accepted as exception where batch > 1"


ANY_ACCESS = ", and there as any bad access (overrun, sanitizer, crash or uninitialised)"


@pytest.mark.parametrize(
    ("kind", "site", "stack", "words"),
    [
        ("crash", "SIGSEGV", "", ANY_ACCESS),
        ("uninitialised", "", "", ANY_ACCESS),
        ("overrun", "y", "", f"{ANY_ACCESS} except another overrun"),
        (
            "overrun",
            "y",
            "copy at k.c:3",
            f"{ANY_ACCESS} except one in a function other than copy or another overrun at another "
            "line",
        ),
        ("crash", "SIGABRT", "", ""),
        ("sanitizer", "signed integer in f", "f at k.c:3", ""),
    ],
)
def test_an_accepted_bad_access_names_the_other_kinds_it_covers(report, kind, site, stack, words):
    found = accepted(kind=kind, site=site, stack=stack, trigger=Trigger(["batch > 1"]))
    other = OtherSymptom(kind, site, "", stack, ["batch > 2"], found.case)
    found.other_symptoms = [other]
    own, too = trigger_text.accepted_lines(found)
    assert own.endswith(f"where batch > 1{words}")
    assert too.endswith(f"where batch > 2{words}")
    assert own.removeprefix("Accepted ") in report(found)


def test_a_known_entry_for_a_bad_access_covers_only_its_own_kind():
    found = accepted(kind="overrun", trigger=Trigger(["batch > 1"]))
    (line,) = trigger_text.accepted_lines(replace(found, first_seen=""))
    assert line == "Accepted as overrun where batch > 1"
