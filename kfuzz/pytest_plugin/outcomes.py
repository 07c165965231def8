"""What a part sends to pytest's controller, and what is kept of it for `pytest --lf`."""

import re

import msgspec
import pytest

from kfuzz.core.files import decode_json, encode_json
from kfuzz.core.finding import Finding
from kfuzz.core.results import Learned, Subject, UnitResult
from kfuzz.pytest_plugin import FAILURES_KEY, ITEM_TAG


class Earlier(msgspec.Struct):
    """What the controller has read of earlier runs, for its workers."""

    findings: list[Finding] = []
    learned: dict[str, Learned] = {}
    corpus: str | None = None  # its folder


class Outcome(msgspec.Struct):
    result: UnitResult
    parts: int  # of its subject
    ended: bool  # whether it did all its work
    problem: str = ""  # why it did not, if that is a fault of the environment or of kfuzz
    note: str = ""


class Failure(msgspec.Struct):
    """pytest keeps only a failed item's id, and which cases that stands for varies by run."""

    test: str
    part: int
    parts: int
    subject: Subject | None = None
    findings: list[Finding] = []


class Failures(msgspec.Struct):
    seed: int | None = None  # of the last session in which a part failed
    items: dict[str, Failure] = {}  # by pytest's id

    def of_test(self, test: str) -> list[Failure]:
        return [each for each in self.items.values() if each.test == test]

    def update(self, report: pytest.TestReport, outcome: Outcome | None, seed: int) -> None:
        """An item is kept for as long as pytest itself counts it as failed."""
        named = re.search(rf"(.*?::[^\[]*)\[.*{ITEM_TAG}(\d+)", report.nodeid)
        if report.skipped or (report.passed and report.when == "call"):
            self.items.pop(report.nodeid, None)
        elif report.failed and named:
            self.seed, part = seed, int(named[2])
            failure = self.items.setdefault(report.nodeid, Failure(named[1], part, part))
            if outcome:
                failure.parts = outcome.parts
                # One that did not repeat cannot be replayed. The same seed is its best chance.
                new = [each for each in outcome.result.findings if not each.known and each.repeats]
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
