"""Findings and runs made by hand, for the tests of the reports."""

from kfuzz.core.casefile import CaseRecord
from kfuzz.core.finding import Finding, Mismatch, Plane, Point, Trigger
from kfuzz.core.results import PastRun, Subject, Summary, Tally
from kfuzz.core.tensors import TensorRecord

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


def copied(page, button):
    """What a click on the button leaves on the clipboard."""
    button.click()
    button.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")
