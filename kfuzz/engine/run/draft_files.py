"""Stores a finding as soon as it is seen, so that a run which is killed does not lose it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from kfuzz.core.files import write_json
from kfuzz.core.finding import Finding, replay_command
from kfuzz.engine.run.corpus import Corpus


@dataclass(frozen=True)
class DraftFiles:
    folder: Path | None = None  # the run's findings folder
    corpus: Corpus | None = None

    def save(self, finding: Finding) -> None:
        if self.folder:
            file = self.folder / f"{finding.id}.json"
            finding.replay = shlex.join(replay_command(finding, file))
            write_json(file, finding)
        if self.corpus:
            self.corpus.add_draft(finding)

    def discard(self, finding: Finding) -> None:
        # Remove the corpus's copy first. If this worker is killed in between, the run can still
        # find the draft in its own folder and clean up.
        if self.corpus:
            self.corpus.discard_draft(finding.id)
        if self.folder:
            (self.folder / f"{finding.id}.json").unlink(missing_ok=True)
