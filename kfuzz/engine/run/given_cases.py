"""Runs a case that the user gave, which may be thousands of times larger than a generated one."""

from collections.abc import Sequence
from random import Random

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.finding import Finding
from kfuzz.core.oracle import is_wholly_unchecked
from kfuzz.core.results import FAILED, LEFT_OUT, PASSED
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import Trial, TrialLog
from kfuzz.engine.search.cases import CaseSource, ChosenCase
from kfuzz.engine.search.given import Given

SMALL_ENOUGH = 2**16  # multiply-adds or elements; normal shrinking takes over below this


def given_case(comparison: Comparison, given: Given, key: str) -> ChosenCase:
    case = given.case or _case_at(comparison, given.facts, Random(key).getrandbits(32))
    max_work = max(case.facts["work"], comparison.kernel.strategy.most_work)
    max_footprint = max(case.facts["footprint"], 2 * max_work)
    space = comparison.space.narrowed(f"work <= {max_work}", f"footprint <= {max_footprint}")
    return ChosenCase(case, space, CaseSource.GIVEN)


def state_of(given: Given, verdict: Verdict, finding: Finding | None) -> str:
    """Return the result of a given case as text. `finding` is the one its failure belongs to."""
    if verdict.refused is not None:
        return f"{LEFT_OUT}it was refused: {verdict.refused[:200]}"
    if not verdict.failure and is_wholly_unchecked(verdict.expected):
        return f"{LEFT_OUT}every output was unchecked, so any result would have passed"
    state = FAILED if verdict.failure else PASSED
    remarks = [given.remark] if given.remark else []
    if finding and finding.known:
        cause = "the vendor defect" if finding.is_vendors else "the accepted finding"
        remarks.append(f"by {cause} {finding.id}")
    return f"{state}: {', '.join(remarks)}" if remarks else state


def cut_down(log: TrialLog, trial: Trial, findings: Sequence[Finding]) -> Trial:
    """Cut down a large failing case, with new data each time, while it shows the same bug.

    This comes before normal shrinking, which saves the case and runs it hundreds of times. A cut
    must not move the failure into the trigger of one of the `findings`, which would hide it.
    """
    assert trial.symptom is not None
    comparison, space, case = log.comparison, log.comparison.space, trial.case
    study = Study(log, space, trial.symptom, findings)
    stuck: set[tuple[str, int]] = set()
    while max(case.facts["work"], case.facts["footprint"]) > SMALL_ENOUGH:
        longest_first = sorted(space.signature.axes, key=lambda name: (-case.facts[name], name))
        cuts = ((name, by) for by in (16, 2) for name in longest_first if case.facts[name] >= by)
        cut = next((option for option in cuts if option not in stuck), None)
        if cut is None:
            break
        name, by = cut
        facts = space.facts(case.facts | {name: -(-case.facts[name] // by)})
        smaller = _case_at(comparison, facts, 0) if space.admits(facts) else None
        tried = smaller and log.run_patiently((smaller,), None, fresh=False)
        if tried and study.shows(tried):
            trial, case = tried, tried.case
        else:
            stuck.add(cut)
    return trial


def _case_at(comparison: Comparison, facts: Facts, seed: int) -> CaseWithFacts:
    kernel = comparison.kernel
    return kernel.signature.case(facts, kernel.strategy.tensors(facts, seed))
