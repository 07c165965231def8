"""The guide's row-tiled driver, which uses only `kfuzz.cv18xx`, with and without planted bugs."""

import re

import pytest
from helpers import ROOT

GUIDE = (ROOT / "docs/guides/testing-cv18xx-drivers.md").read_text()
DRIVER, TEST = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
# The text to replace, its replacement, and the kind and site of the finding.
BUGS = {
    "early second tile": ("* rows.stride\n", "* rows.stride - (tile == 1)\n", "mismatch", ""),
    "store past the output": (
        "y.part(h=range(first, first + count))",
        "y.part(h=range(first + (count < TILE_ROWS), first + count + (count < TILE_ROWS)))",
        *("overrun", "y"),
    ),
    "load over its use": ("buffers[tile % 2]", "buffers[0]", "broken-rule", "parallel-overlap"),
    "no partial tile": (
        "range(0, out_h, TILE_ROWS)",
        "range(0, out_h - out_h % TILE_ROWS, TILE_ROWS)",
        *("unwritten", "y"),
    ),
    "aligned weight": (
        "align=False",
        'align=name == "weight"',
        *("broken-rule", "weight-stride"),
    ),
}
pytestmark = pytest.mark.slow


def findings_of(folder, driver, *options, status):
    (folder.path / "driver.py").write_text(driver)
    (folder.path / "test_driver.py").write_text(TEST)
    folder.pytest("--kfuzz-seed=1", "--kfuzz-out=out", *options, status=status)
    return folder.findings("out")


def test_the_correct_driver_passes(folder):
    assert findings_of(folder, DRIVER, status=0) == []
    assert folder.summary("out")["cases"] == 1000


@pytest.mark.parametrize(("old", "new", "kind", "site"), BUGS.values(), ids=BUGS)
def test_each_planted_bug_is_found(folder, old, new, kind, site):
    assert DRIVER.count(old) == 1
    findings = findings_of(folder, DRIVER.replace(old, new), "--kfuzz-cases=80", status=1)
    assert (kind, site) in {(finding["kind"], finding["site"]) for finding in findings}
