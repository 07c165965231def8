"""What a pytest item sends to the controller, and what is kept of it for `pytest --lf`."""

import re

import msgspec
import pytest

from kfuzz.core.files import decode_json, encode_json
from kfuzz.core.finding import Finding
from kfuzz.core.results import Learned, Subject, UnitResult
from kfuzz.pytest_plugin import FAILURES_KEY, ITEM_TAG


class Earlier(msgspec.Struct):
    """The data from earlier runs that the controller reads and sends to its workers."""

    findings: list[Finding] = []
    learned: dict[str, Learned] = {}
    corpus: str | None = None  # the corpus's folder


class Outcome(msgspec.Struct):
    """The result of one pytest item, which its worker sends to the controller."""

    result: UnitResult
    parts: int  # the number of parts that its subject is split into
    ended: bool  # whether it did all its work
    problem: str = ""  # the error in the environment or in kfuzz that stopped it, if any
    note: str = ""


class Failure(msgspec.Struct):
    """What is needed to rerun one failed item.

    pytest caches only the item's id, and the cases behind an id differ from run to run.
    """

    test: str
    part: int
    parts: int
    subject: Subject | None = None
    findings: list[Finding] = []


class Failures(msgspec.Struct):
    seed: int | None = None  # the seed of the last session in which a part failed
    items: dict[str, Failure] = {}  # by pytest's id

    def of_test(self, test: str) -> list[Failure]:
        return [failure for failure in self.items.values() if failure.test == test]

    def update(self, report: pytest.TestReport, outcome: Outcome | None, seed: int) -> None:
        """Record or forget a failed item, in step with pytest's own list of failures."""
        named = re.search(rf"(.*?::[^\[]*)\[.*{ITEM_TAG}(\d+)", report.nodeid)
        if report.skipped or (report.passed and report.when == "call"):
            self.items.pop(report.nodeid, None)
        elif report.failed and named:
            self.seed, part = seed, int(named[2])
            failure = self.items.setdefault(report.nodeid, Failure(named[1], part, part))
            if outcome:
                failure.parts = outcome.parts
                # A finding that did not repeat cannot be replayed. Reusing the seed may hit it
                # again.
                new = [
                    finding
                    for finding in outcome.result.findings
                    if not finding.known and finding.repeats
                ]
                if new or outcome.ended:
                    failure.subject, failure.findings = outcome.result.tally.subject, new

    def save(self, config: pytest.Config) -> None:
        if cache := getattr(config, "cache", None):
            cache.set(FAILURES_KEY, encode_json(self).decode() if self.items else "")


def read_failures(encoded: str) -> Failures:
    try:
        return decode_json(encoded, Failures)
    except (
        ValueError,
        TypeError,
        msgspec.ValidationError,
    ):  # there are none, or another version wrote them
        return Failures()
