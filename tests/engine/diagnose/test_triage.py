"""Shrinking and triage, on the benchmark's planted faults."""

import pytest
from diagnosis import diagnose, shown_by
from faults.devices import BUGS, FIVE

PLANTED = {fault.name: fault for fault in BUGS}


@pytest.mark.parametrize(
    ("name", "needs", "elements", "pattern"),
    [
        ("three-bit pad", {"pad_top > 7"}, 2, []),
        ("third image", {"batch > 2"}, 4, ["images from 2 on"]),
        (
            "empty row loses its bias",
            {"has_bias", "pad_bottom >= span_h"},
            3,
            ["only the last row"],
        ),
        ("ties to even", {"positive_tie or negative_tie"}, 2, ["off by one"]),
    ],
)
@pytest.mark.slow
def test_says_what_a_fault_needs(name, needs, elements, pattern):
    (finding,) = diagnose([PLANTED[name]], seed=1, cases=200).findings
    assert needs <= set(finding.trigger.needs)
    assert len(finding.trigger.needs) <= len(needs) + 1
    assert finding.elements <= elements
    assert set(pattern) <= set(finding.mismatch.pattern)
    assert finding.trigger.any_data == (name != "ties to even")
    assert "dilation_w" in finding.trigger.independent or "rshift" in finding.trigger.independent


@pytest.mark.slow
def test_five_faults_give_five_findings_that_show_them_all():
    faults = [PLANTED[name] for name in FIVE]
    findings = diagnose(faults, seed=1, cases=300).findings
    assert len(findings) == 5
    assert all(shown_by(fault, findings) for fault in faults)
