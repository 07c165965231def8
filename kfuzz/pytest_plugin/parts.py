"""The work of one pytest item: a part of a fuzz test, or the replay of a finding."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from kfuzz.core.errors import UsageError, explained
from kfuzz.core.files import decode_json, encode_json, error_context
from kfuzz.core.finding import Finding
from kfuzz.core.printable import printable
from kfuzz.core.results import UNIT_CASES, Subject, Tally, Unit, UnitResult, nothing_checked
from kfuzz.core.target_names import plain_name
from kfuzz.engine.diagnose.replay import replay
from kfuzz.engine.run.campaign import Budget, Campaign, run_campaign
from kfuzz.engine.run.corpus import Corpus
from kfuzz.engine.run.merge import Merge
from kfuzz.output import finding_text
from kfuzz.project.worker import Unsuitable, open_comparison, suitable
from kfuzz.pytest_plugin import Session
from kfuzz.pytest_plugin.announce import announcing_failures
from kfuzz.pytest_plugin.outcomes import Earlier, Outcome

if TYPE_CHECKING:
    from kfuzz.pytest_plugin.items import FuzzTest


@dataclass(eq=False)
class Part:
    """The share of a fuzz test's cases that one pytest item runs."""

    test: str
    subject: Subject
    budget: Budget
    siblings: int  # the number of parts in the test, including this one
    failed: list[Finding]  # what it found last time, under --lf and the like
    # These two are set after pytest has applied -k and other selections.
    selected: int = 0  # how many of the siblings run
    leads: bool = False  # whether it is the first of its subject that runs

    def run(self, test: "FuzzTest", session: Session) -> str | None:
        merge = Merge()
        try:
            self._fuzz(test, session, merge)
        except Unsuitable as reason:
            pytest.skip(f"Left out: {reason}")
        except BaseException as error:  # Ctrl-C too: what was done so far still counts
            problem = explained(error) if isinstance(error, Exception) else ""
            self._report(session, merge, ended=False, problem=problem)
            raise
        self._report(session, merge, ended=True)
        if new := [finding for finding in merge.findings() if not finding.known]:
            # The summary prints each finding in full, once; many parts may have met the same one.
            lines = (f"{finding_text.headline(f)}: {f.message}" for f in new)
            return "\n".join([*lines, f"Seed {session.seed}. The kfuzz section has the details."])
        tally = merge.tallies.get(self.subject, Tally(self.subject))
        # The share of refused cases is checked over the whole run, so that the verdict does not
        # depend on -n. One of several parts fails here only if it checked no valid case and had
        # many refusals, since a few refusals in a short last part mean nothing.
        all_refused = tally.cases == tally.negative and tally.refused >= UNIT_CASES // 4
        if (all_refused or self.budget.shard == (1, 1)) and (unchecked := nothing_checked([tally])):
            raise UsageError(unchecked)
        return None

    def _fuzz(self, test: "FuzzTest", session: Session, merge: Merge) -> None:
        try:
            runner = test.runner(self.subject)
        except Unsuitable:
            suitable(test.subjects, test.runner)  # raises a UsageError if no subject is suitable
            raise
        budget = self.budget
        if budget.seconds:
            share = budget.seconds * min(session.workers / session.fuzz_items, 1)
            budget = replace(budget, seconds=share)
        stored = decode_json(session.earlier, Earlier)
        in_corpus = {finding.id for finding in stored.findings if not finding.known}
        earlier = [
            *stored.findings,
            *(finding for finding in self.failed if finding.id not in in_corpus),
        ]
        # The controller creates the corpus, and stores the findings of workers that cannot see it.
        sees_corpus = session.drafts and stored.corpus and Corpus(Path(stored.corpus)).exists
        # The first unit of part 1 lists the bins and replays earlier findings. If another part has
        # to do that, it runs an empty unit for the purpose.
        if budget.shard[0] > 1 and (self.leads or self.failed):
            own = tuple(filter(self.subject.owns, earlier))
            unit = Unit(
                self.subject, session.seed, 0, 0, budget.seconds, is_first=True, remembered=own
            )
            merge.add(runner.run(unit, None))
        campaign = Campaign(
            [self.subject],
            session.seed,
            budget,
            earlier,
            shards_share_a_folder=True,
            learned=stored.learned,
            given={self.subject: len(runner.search_space.single_cases)},
            corpus=stored.corpus if sees_corpus else None,
        )
        with announcing_failures(session.config, session.drafts):
            run_campaign(campaign, runner.run, merge.add, session.drafts)

    def _report(self, session: Session, merge: Merge, ended: bool, problem: str = "") -> None:
        tally = merge.tallies.get(self.subject, Tally(self.subject))
        result = UnitResult(
            tally,
            list(merge.candidates.values()),
            list(merge.fixed.values()),
            merge.targets,
            merge.code,
            merge.layers,
            merge.models,
        )
        outcome = Outcome(result, self.budget.shard[1], ended, printable(problem))
        if self.selected < self.siblings:
            outcome.note = (
                f"This is not a whole run: only {self.selected} of the {self.siblings} parts of "
                f"{self.test} ran."
            )
        session.unreported["kfuzz_outcome"] = encode_json(outcome).decode()


@dataclass(frozen=True)
class Replay:
    subject: Subject
    file: Path
    finding: Finding

    @property
    def fit(self) -> int:
        """The match with the finding: 2 for its kernel and target, 1 for its kernel, else 0."""
        if self.subject.kernel != self.finding.case.kernel:
            return 0
        return 2 if plain_name(self.subject.target) == plain_name(self.finding.target) else 1

    def run(self, test: "FuzzTest", session: Session) -> str | None:
        if not self.fit:
            raise UsageError(
                f"{self.file} was not replayed: no fuzz test here is for {self.finding.case.kernel}"
            )
        earlier = filter(self.subject.owns, decode_json(session.earlier, Earlier).findings)
        accepted = [finding for finding in earlier if finding.known]
        with error_context(self.file):
            result = replay(open_comparison(self.subject, test.function), self.finding, accepted)
        if result.failure is None:
            return None
        return f"{self.file} still fails\n{finding_text.describe(result.failure)}"
