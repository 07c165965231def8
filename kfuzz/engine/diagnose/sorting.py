"""Groups failures by trigger when no variant can be run, as with the results of a suite."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from kfuzz.engine.diagnose.candidates import candidates
from kfuzz.engine.diagnose.fit import Fit
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition

MAX_GROUPS = 12
ANCHORS = 3  # the smallest failure may have two bugs, so this many are tried to start a group
# Two groups are merged unless one trigger scores this much worse than two. A bug's failure rate
# varies from region to region, so two triggers always fit a little better.
JOINING_MARGIN = 5.0


class Group(NamedTuple):
    members: list[int]  # indices into the failures, in order
    needs: list[Condition]  # the conditions that all members meet
    score: float


def grouped(coverage: Coverage, failures: Sequence[Trial], passes: Sequence[Trial]) -> list[Group]:
    """Group failures by trigger. They must have one symptom, and be sorted smallest first."""

    @cache
    def candidates_at(anchor: int) -> dict[Condition, float]:
        return candidates(coverage.space, coverage, failures[anchor].facts, failures[anchor].case)

    def fitted(members: Sequence[int], anchor: int, share: float) -> Group:
        """Fit a trigger from conditions that the case `anchor` and `share` of its group meet."""
        fit = Fit(candidates_at(anchor))
        cases = [*(failures[place] for place in members), *passes]
        failed = [trial.verdict.failure is not None for trial in cases]
        fit.add([trial.facts for trial in cases], failed, [1] * len(cases))
        fit.keep(fit.common(True, share))
        needs = fit.best([])
        inside = [place for place, met in zip(members, fit.meeting(needs), strict=False) if met]
        return Group(inside, needs, fit.score(needs))

    def whole(members: Sequence[int]) -> Group:
        return fitted(sorted(members), min(members), share=1)

    groups: list[Group] = []
    left = list(range(len(failures)))
    while left:
        options = (fitted(left, anchor, share=0) for anchor in left[:ANCHORS])
        members = max(options, key=lambda group: group.score).members
        groups.append(whole(members if len(groups) + 1 < MAX_GROUPS else left))
        left = [place for place in left if place not in groups[-1].members]
    while len(groups) > 1:
        unions = [(a, b, whole(a.members + b.members)) for a, b in combinations(groups, 2)]
        a, b, union = max(
            unions, key=lambda merge: merge[2].score - merge[0].score - merge[1].score
        )
        if union.score < a.score + b.score - JOINING_MARGIN:
            break
        groups = [union, *(group for group in groups if group is not a and group is not b)]
    return sorted(groups, key=lambda group: group.members)
