"""The guide's row-tiled driver, which uses only public names, and bugs planted in it."""

import re
from collections import Counter
from itertools import islice

import pytest
from helpers import ROOT

from kfuzz.core.results import Subject
from kfuzz.engine.search.cases import search
from kfuzz.project.worker import runner_of

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guides/testing-zynq-drivers.md").read_text()
DRIVER, TEST = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
SUPPORTED = tuple(re.findall(r'^    "(.*)",$', TEST, re.MULTILINE))
WAIT = "        device.wait()  # the next tile goes into the same buffer\n"
ROWS = "        rows = pixels[top : top + tile.height]\n"
# For each bug: the change to the driver, and the kind and site of its finding.
BUGS = {
    "the second tile starts a row early": (
        (ROWS, f"{ROWS}        rows = pixels[top - (first == TILE_ROWS) :][: len(rows)]\n"),
        ("mismatch", ""),
    ),
    "a store past the output": (
        ("image_h=len(rows)", "image_h=tile.height"),
        ("out-of-bounds", "y"),
    ),
    "a write that overlaps a job": ((WAIT, "    device.wait()\n"), ("broken-rule", "wait-for-job")),
    "a missing flush": (("        device.flush(tile)\n", ""), ("broken-rule", "flush-inputs")),
    "no partial tile": (
        ("range(0, out_h, ", "range(0, out_h - out_h % TILE_ROWS, "),
        ("unwritten", "y"),
    ),
}
# A driver that keeps its device, and takes a hung PE's fault for a refusal.
KEEPS_ITS_DEVICE = """
import kfuzz
import numpy as np
from kfuzz import zynq

DEVICE = zynq.V2Device()

def ew_add(x0, x1, relu):
    inputs = {"image0": x0, "image1": x1}
    images = {name: DEVICE.input(name, x[0].transpose(1, 2, 0)) for name, x in inputs.items()}
    _, channels, height, width = x0.shape
    y = DEVICE.output("y", height, width, channels)
    sizes = {"channels": channels, "height": height % 4, "width": width}
    fields = {f"{image}_{name}": size for image in images for name, size in sizes.items()}
    fields |= {"const0": 0x3C00, "const1": 0x3C00, "relu_enabled": relu}
    try:
        DEVICE.run("ew", **images, **fields, result=y)
    except kfuzz.Fault as fault:
        if fault.kind != "invalid-job":
            raise
        # recovery
        raise kfuzz.Refusal("the PE hung")
    DEVICE.invalidate(y)
    return DEVICE.read_pixels(y).transpose(2, 0, 1)[None]
"""


def changed(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def fuzz(folder, driver, cases, status):
    """Run the first cases of the guide's test, which has the default options."""
    folder.write("driver.py", driver)
    folder.write("test_driver.py", TEST)
    options = ("--kfuzz-seed", 1, "--kfuzz-cases", cases, "--kfuzz-out", "out")
    return folder.pytest(*options, status=status).stdout


def test_the_correct_driver_passes(folder):
    assert "400 cases checked and 0 refused" in fuzz(folder, DRIVER, 400, status=0)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(folder, bug):
    change, (kind, site) = BUGS[bug]
    folder.write("driver.py", changed(DRIVER, *change))
    target = f"{folder.path}/driver.py:conv"
    runner = runner_of(Subject("zynq.conv", target, limits="zynq-kd", where=SUPPORTED))
    # The first cases of a default run, without the diagnosis, which is most of its time.
    cases = islice(search(runner.search_space, "1", 0, Counter()), 50)
    try:
        failures = [runner.comparison.judge(case).failure for case, _, _ in cases]
    finally:
        runner.comparison.reset()
    assert {(failure.kind, failure.site) for failure in failures if failure} == {(kind, site)}


def test_the_finding_names_the_rule_and_goes_with_the_fix(folder):
    printed = fuzz(folder, changed(DRIVER, *BUGS["a missing flush"][0]), 10, status=1)
    assert "NEW broken-rule" in printed and "rule flush-inputs" in printed
    [found] = folder.findings("out")
    folder.write("driver.py", DRIVER)
    folder.pytest(f"--kfuzz-replay=out/findings/{found['id']}.json")


def test_a_pe_that_an_earlier_call_hung_is_found_and_replays(folder):
    folder.write("driver.py", KEEPS_ITS_DEVICE)
    target = ("--target", "driver:ew_add")
    where = "height <= 4 and width == channels == 1 and not relu and data == uniform"
    run = ("run", "zynq.ew_add", *target, "--where", where, "--cases", 20, "--seed", 1)
    folder.kfuzz(*run, "--out", "out", status=1)
    [found] = folder.findings("out")
    assert (found["site"], len(found["after"])) == ("reset-failed-pe", 1)
    replay = ("replay", f"out/findings/{found['id']}.json", *target)
    assert "reset-failed-pe" in folder.kfuzz(*replay, status=1).stdout
    folder.write("driver.py", changed(KEEPS_ITS_DEVICE, "# recovery", "DEVICE.reset()"))
    folder.kfuzz(*run, "--out", "fixed")
