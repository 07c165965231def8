"""Watches a run's findings folder, where a worker writes a draft as soon as a case fails."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.printable import printable
from kfuzz.engine.diagnose.replay import is_undiagnosed
from kfuzz.engine.finding_files import read_finding

MAX_LINES = 10
MESSAGE_SHOWN = 200  # characters


class FailureWatch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._versions: dict[Path, int] = {}  # each file's mtime when it was last read
        self._drafts: set[Path] = set()
        # Each worker that hits a bug writes its own draft, under a different name.
        self._announced: set[tuple[str, ...]] = set()

    def news(self) -> Iterator[str]:
        """Yield a line for each new kind of failure that has appeared since the last call."""
        for finding in self._changed():
            key = (finding.kind, finding.site, finding.case.kernel, finding.target)
            if finding.known or key in self._announced:
                continue
            self._announced.add(key)
            if len(self._announced) <= MAX_LINES:
                yield _line(finding)
            elif len(self._announced) == MAX_LINES + 1:
                yield "More cases failed in other ways, which the summary will list."

    def is_diagnosing(self, finished: Collection[str]) -> bool:
        """Return whether a draft awaits diagnosis. `finished` holds the ids already recorded."""
        return any(file.stem not in finished and file.exists() for file in self._drafts)

    def _changed(self) -> Iterator[Finding]:
        for file in sorted(self.folder.glob("*.json")):
            with suppress(OSError, UsageError):  # its worker has just replaced it
                version = file.stat().st_mtime_ns
                if self._versions.get(file) == version:
                    continue
                self._versions[file] = version
                finding = read_finding(file)
                self._drafts.discard(file)
                if is_undiagnosed(finding):
                    self._drafts.add(file)
                yield finding


def _line(finding: Finding) -> str:
    against = f" against {finding.against}" if finding.against else ""
    place = f"{finding.kind} in {finding.case.kernel} on {finding.target}{against}"
    message = " ".join(finding.message.split())
    if len(message) > MESSAGE_SHOWN:
        message = f"{message[:MESSAGE_SHOWN]} ..."
    return printable(f"A case failed: {place}: {message}".removesuffix(": "))
