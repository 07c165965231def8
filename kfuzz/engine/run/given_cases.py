"""Runs a case that the user gave, which may be thousands of times larger than a generated one."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

import filelock
import platformdirs

from kfuzz.core.files import writing
from kfuzz.core.finding import Finding
from kfuzz.core.oracle import is_wholly_unchecked
from kfuzz.core.results import FAILED, LEFT_OUT, PASSED
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.search.cases import CaseSource, ChosenCase
from kfuzz.engine.search.given import Given
from kfuzz.engine.search.search_space import space_up_to


def given_case(comparison: Comparison, given: Given, key: str) -> ChosenCase:
    kernel, facts, case = comparison.kernel, given.facts, given.case
    if case is None:
        case = kernel.signature.case(
            facts, kernel.strategy.tensors(facts, Random(key).getrandbits(32))
        )
    source = CaseSource.GIVEN if given.names else CaseSource.HUGE
    return ChosenCase(case, space_up_to(comparison.space, kernel, facts), source)


@contextmanager
def one_huge_case_at_a_time(given: Given | None) -> Iterator[None]:
    """Make the workers of this machine take turns at the cases of `--huge`, for their memory."""
    if given is None or given.names:
        yield
        return
    folder = platformdirs.user_cache_path("kfuzz")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "huge.lock"):
        yield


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
