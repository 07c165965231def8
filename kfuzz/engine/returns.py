"""Judges the outputs that came back for a suite. With no target to run, nothing can be shrunk."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.casefile import Specimen
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.expr import Facts, both
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.core.kernel import Kernel
from kfuzz.core.oracle import Expected, Failure, compare
from kfuzz.core.results import Subject, Tally, UnitResult
from kfuzz.core.suite import Entry, Suite
from kfuzz.core.target import Limits, Model, Target, Trace
from kfuzz.engine import diagnosis
from kfuzz.engine.candidates import candidates, cost, fit
from kfuzz.engine.coverage import Coverage, truth_table
from kfuzz.engine.pairing import Outcome, Pairing, Verdict, outcome

NAMES_SHOWN = 12
LEAST_FOR_A_PATTERN = 3


@dataclass
class Absent(Target):
    """Gives findings the name of what made the outputs."""

    name: str
    like: Target  # the one that the suite was made for

    def __post_init__(self) -> None:
        self.arithmetic = self.like.arithmetic

    def limits(self, kernel: str) -> Limits:
        return self.like.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        raise Refusal("is not connected")


def listed(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + f" and {more} more" * (more > 0)


def judge(
    pairing: Pairing, suite: Suite, outcomes: Mapping[str, Outcome], model: Model | None
) -> UnitResult:
    """One finding for each way of failing, with its smallest case.

    `model` is that of the device that the suite was made for, whose defects are known.
    """
    manifest, kernel, target = suite.manifest, pairing.kernel, pairing.target.name
    tally = Tally(Subject(kernel.name, target, where=tuple(manifest.where)), bins=manifest.bins)
    hits: Counter[str] = Counter()
    judged: dict[int, Specimen] = {}
    # The failing cases, by what explains them if that is known, and by how they fail.
    groups: dict[tuple[str, object], dict[int, Verdict]] = {}
    for index, (name, entry) in enumerate(suite):
        got = outcomes.get(name)
        if isinstance(got, Refusal):
            tally.refused += 1
            tally.refusal = tally.refusal or str(got)
        if got is None or isinstance(got, Refusal):
            continue
        mask = int(manifest.cases[index].bins, 16)
        hits.update(each for bit, each in enumerate(manifest.bins) if mask >> bit & 1)
        judged[index] = replace(entry.specimen, facts=pairing.space.facts(entry.specimen.facts))
        if failure := _failure(kernel, entry, got):
            tally.failed += 1
            defects = _known(kernel, model, entry, got) if model else ()
            excuse = pairing.excuse(entry.specimen.case, failure.kind)
            ours = (ACCEPTED, excuse) if excuse else ("", (failure.kind, failure.site))
            keys: list[tuple[str, object]] = [(each, None) for each in defects]
            for key in keys or [ours]:
                groups.setdefault(key, {})[index] = Verdict(failure)
    tally.cases, tally.hits = len(judged), dict(hits)

    findings = []
    for (cause, _), verdicts in groups.items():
        least = min(verdicts, key=lambda index: suite.entries[index].size)
        known = [cause] * bool(cause)
        side = Pairing(kernel, model) if model and known else pairing
        finding = diagnosis.draft(side, judged[least], verdicts[least], None, None, known)
        finding.hits = len(verdicts)
        others = [manifest.cases[index].name for index in verdicts if index != least]
        alike = f" Failing alike: {listed(others)}." * bool(others)
        finding.notes = [f"This is {manifest.cases[least].name}.{alike}"]
        got = outcomes[manifest.cases[least].name]
        outputs = got if isinstance(got, dict) else None
        finding.notes += kernel.remarks(judged[least].case, pairing.target, outputs)
        failed = [index in verdicts for index in judged]
        finding.notes += _pattern(pairing, finding, [s.facts for s in judged.values()], failed)
        findings.append(finding)
    return UnitResult(tally, findings)


def _failure(kernel: Kernel, entry: Entry, got: Tensors | Fault) -> Failure | None:
    if isinstance(got, Fault):
        return Failure(got.kind, got.reason, got.site)
    return compare(entry.expected, got) or kernel.audit(got)


def _known(kernel: Kernel, model: Model, entry: Entry, got: Tensors | Fault) -> tuple[str, ...]:
    """The vendor defects by which the model as shipped does just the same."""
    case = entry.specimen.case
    shipped = outcome(model, case)
    if isinstance(got, Fault):
        if not (isinstance(shipped, Fault) and shipped.reason == got.reason):
            return ()
    elif not isinstance(shipped, dict) or compare(
        {n: Expected(array) for n, array in shipped.items() if n in got or n in entry.expected}, got
    ):
        return ()
    pairing = Pairing(kernel, model)
    verdict = pairing.judge(case)
    return pairing.known(case, None, verdict) if verdict.failure else ()


def _pattern(
    pairing: Pairing, finding: Finding, cases: list[Facts], failed: list[bool]
) -> Iterator[str]:
    """What sets the failing cases apart. It is only a note, since no case can be varied."""
    if sum(failed) < LEAST_FOR_A_PATTERN:
        return
    space, fates = pairing.space, np.array(failed)
    conditions = candidates(space, Coverage(pairing.kernel, space), finding.facts)
    table = truth_table(conditions, cases)
    rows = fit(table, np.array([cost(each, space) for each in conditions]), fates, [])
    inside = np.asarray(table[rows].all(axis=0))
    if rows:
        yield (
            f"It fails in {(inside & fates).sum()} of the {inside.sum()} cases where "
            f"{both(*(conditions[row] for row in sorted(rows)))}, and in "
            f"{(~inside & fates).sum()} of the other {(~inside).sum()}."
        )
