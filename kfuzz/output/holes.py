"""Explains each coverage bin: what it means, why no case hit it, and a command that would."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from kfuzz.core.nouns import counted
from kfuzz.core.results import (
    FEWEST_TO_JUDGE,
    Cause,
    Obstacle,
    Tally,
    added_up,
    by_kernel_and_target,
)
from kfuzz.operators.registry import KERNELS

# The --cases of a suggested command. Few are needed, since `--where` puts every case in the bin. In
# some bins all outputs are saturated or unchecked, so the count stays below that at which a run is
# rejected for this.
CLOSING_CASES, LARGE_CASES = FEWEST_TO_JUDGE - 1, 3
# No command is known to hit a bin that was missed for one of these causes.
WITHOUT_COMMAND = (Cause.LIMIT, Cause.NO_DATA, Cause.UNSURE)


class Status(StrEnum):
    HOLE = "hole"
    WAIVED = "waived"
    RULED_OUT = "ruled out"  # by a limit or a condition; not counted in the total
    HIT = "hit"


@dataclass(frozen=True)
class BinRow:
    name: str
    group: str
    meaning: str  # its condition, or a description of its event
    hits: int
    status: Status
    cause: str = ""  # in a word or two
    why: str = ""
    command: str = ""


@dataclass(frozen=True)
class Covered:
    """The coverage of one kernel on one target, merged over all the runs."""

    tally: Tally
    rows: list[BinRow]

    @property
    def title(self) -> str:
        subject = self.tally.subject
        limits = f", with the limits of {subject.limits}" if subject.limits else ""
        return f"{subject.kernel} on {subject.target}{limits}"

    def having(self, status: Status) -> list[BinRow]:
        return [row for row in self.rows if row.status is status]

    @property
    def missed(self) -> list[BinRow]:
        """The bins that were not hit: holes, then waived bins, then ruled-out bins.

        Bins beyond the size limit come first in each group, since more cases would not hit them.
        """
        order = list(Status)
        rows = (row for row in self.rows if row.status is not Status.HIT)
        return sorted(rows, key=lambda r: (order.index(r.status), r.cause != Cause.CAP, r.cause))


def covered(tallies: Sequence[Tally]) -> list[Covered]:
    sections = []
    for runs in by_kernel_and_target(tallies):
        total = added_up(runs)
        kernel = KERNELS.get(total.subject.kernel)
        meanings = total.users_bins
        if kernel:
            events = {name: _default_description(aim) for name, aim in kernel.bins.events.items()}
            meanings = {**kernel.bins.named, **events, **kernel.bins.descriptions, **meanings}
        bins = sorted(total.groups.items(), key=lambda pair: pair[::-1])
        rows = [_row(name, group, meanings.get(name, name), total, runs) for name, group in bins]
        sections.append(Covered(total, rows))
    return sorted(sections, key=lambda section: section.title)


def _default_description(aim: str) -> str:
    return f"An event that the operator's oracle reports, most likely where {aim}."


def _row(name: str, group: str, meaning: str, total: Tally, runs: Sequence[Tally]) -> BinRow:
    if hits := total.hits.get(name, 0):
        why = "" if name in total.bins else "Hit by luck: no case can be aimed at it. Not counted."
        return BinRow(name, group, meaning, hits, Status.HIT, why=why)
    if name in total.waived:
        return BinRow(name, group, meaning, 0, Status.WAIVED, "waiver", total.waived[name])
    obstacle = total.obstacles.get(name)
    status = Status.HOLE if name in total.bins else Status.RULED_OUT
    if set(total.sources) == {"suite"} and not obstacle:
        why = "No case of the suite that was checked is in it. Export more cases."
        return BinRow(name, group, meaning, 0, status, "too few cases", why)
    if refusals := total.refusals.get(name):
        why = (
            f"Refused: the target refused every case in it, {refusals:,} in all, so no command is "
            "known to hit it. Leave such cases out with supports, or waive the bin."
        )
        return BinRow(name, group, meaning, 0, status, "refused", why)
    cause = obstacle.cause.value if obstacle else "too few cases"
    why = _why(name, obstacle, runs) if obstacle else _too_few(total)
    if obstacle and obstacle.cause in WITHOUT_COMMAND:
        return BinRow(name, group, meaning, 0, status, cause, why)
    return BinRow(name, group, meaning, 0, status, cause, why, _command(name, obstacle, runs))


def _too_few(total: Tally) -> str:
    why = f"Too few cases: none of {counted(total.valid, 'valid case')} fell in it."
    if total.refused:
        why += f" The target also refused {total.refused:,}, and a refused case hits no bin."
    return why


def _why(name: str, obstacle: Obstacle, runs: Sequence[Tally]) -> str:
    if obstacle.cause is Cause.CAP:
        return (
            "The size limit: kfuzz found only cases that are larger than a run normally draws. "
            f"One has work = {obstacle.detail}. A higher work_budget may reach it."
        )
    if obstacle.cause is Cause.CONDITION:
        narrowed = (run.subject.where for run in runs if name in run.obstacles)
        conditions = dict.fromkeys("; ".join(where) for where in narrowed)
        return f"A condition: the cases were only those where {', or where '.join(conditions)}."
    if obstacle.cause is Cause.UNSURE:
        return (
            "Too little time: the run ended before it knew whether any case can hit it. A longer "
            "run, or one with --cases, finds out and gives a command."
        )
    if obstacle.cause is Cause.NO_DATA:
        return (
            "No data: kfuzz aimed cases at the event, and it happened in none, so no command is "
            "known to hit it. Give a case that has it with --from, or waive the bin."
        )
    if obstacle.cause is Cause.UNMEASURED:
        return "Not measured: the bin was declared, or changed, after the run."
    rules = f" The relevant rules: {obstacle.detail}." if obstacle.detail else ""
    return f"A limit: kfuzz found no case for it that the kernel and the target allow.{rules}"


def _command(name: str, obstacle: Obstacle | None, runs: Sequence[Tally]) -> str:
    """Return a `kfuzz run` command that aims at the bin.

    It keeps the conditions of a run that could have hit the bin, because the target may not support
    cases outside them.
    """
    able = [run for run in runs if name in run.bins and run.obstacles.get(name) == obstacle]
    subject = min(able or runs, key=lambda run: len(run.subject.where)).subject
    words = ["kfuzz", "run", subject.kernel, "--target", subject.target]
    if subject.against:
        words += ["--against", subject.against]
    if subject.limits:
        words += ["--limits", subject.limits]
    if subject.defects == ():
        words += ["--fix", "all"]
    elif subject.defects and len(subject.defects) == 1:
        words += ["--only-defect", subject.defects[0]]
    is_measured = not (obstacle and obstacle.cause is Cause.UNMEASURED)
    for condition in subject.where if able and is_measured else ():
        words += ["--where", condition]
    cases = LARGE_CASES if obstacle and obstacle.cause is Cause.CAP else CLOSING_CASES
    return " ".join(map(_shell_quote, [*words, "--where", name, "--cases", str(cases)]))


def _shell_quote(word: str) -> str:
    """Quote a word for the shell, preferring double quotes if it contains single ones.

    `shlex.quote` would turn `dtype == 'int8'` into an unreadable run of quotes.
    """
    if "'" in word and not set(word) & set('"$`\\!'):
        return f'"{word}"'
    return shlex.quote(word)
