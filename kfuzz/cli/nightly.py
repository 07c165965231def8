"""The `kfuzz accept` and `kfuzz report` commands."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from kfuzz.cli import common
from kfuzz.cli.common import say
from kfuzz.core.errors import UsageError
from kfuzz.core.files import write_json, writing
from kfuzz.core.finding import ACCEPTED, REASON_PLACEHOLDER, Trigger, finish_command, replay_command
from kfuzz.engine.diagnose.scope import facts_of
from kfuzz.engine.finding_files import read_finding
from kfuzz.engine.run.merge_folders import merge_folders
from kfuzz.engine.run.moved_findings import after_move
from kfuzz.operators.registry import kernel_named
from kfuzz.output.reports import REPORTS
from kfuzz.output.trigger_text import accepted_lines
from kfuzz.project import bins, catalogue
from kfuzz.project.current import current_project
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition


def accept(
    path: Annotated[Path, typer.Argument(metavar="FINDING")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is acceptable, for reports.")],
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="The cases that it covers. Default: its trigger."),
    ] = None,
    accepted: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: kfuzz-accepted.")
    ] = None,
) -> None:
    """Accept a finding as a known issue, so that it no longer fails a run."""
    path = after_move(path)
    finding, accepted = read_finding(path), accepted or current_project().accepted
    if reason.strip() in ("", REASON_PLACEHOLDER):
        raise UsageError("--reason must say why the finding is acceptable, in your own words")
    if finding.is_vendors:
        raise UsageError(f"{path}: is a known vendor defect, which never fails a run")
    if finding.fixed:
        raise UsageError(f"{path}: is fixed, and accepting it would hide a regression")
    if finding.provisional:
        finish = finish_command(shlex.join(replay_command(finding, path)))
        raise UsageError(
            f"{path}: is provisional, so its trigger may cover other bugs. Finish it with "
            f"`{finish}`, and accept the file that this writes."
        )
    if where:
        kernel = kernel_named(finding.case.kernel)
        named = finding.target in (*catalogue.BUILT_IN, *catalogue.USER_TARGETS)
        limits = catalogue.limits_of(finding.target, kernel) if named else kernel.limits
        space = Space(kernel.signature, limits)
        users = bins.users_bins(current_project().config, finding.target, space)
        texts = (bins.spelled_out(text, kernel, users) for text in where)
        conditions = (read_condition(text, space, events=kernel.bins.events) for text in texts)
        needs = [part for condition in conditions for part in condition.conjuncts]
        for need in needs:
            if not need.holds(facts_of(finding)):
                raise UsageError(f"the finding's own case does not meet {need.text!r}")
        finding.trigger = Trigger(
            [need.text for need in needs],
            any_data=bool(finding.trigger and finding.trigger.any_data),
        )
        for other in finding.other_symptoms:
            other.needs = finding.trigger.needs
    if not finding.repeats:  # not repeating is enough to tell it from other failures
        finding.trigger = finding.trigger or Trigger([])
    elif finding.trigger is None or finding.trigger.is_empty:
        raise UsageError(f"{path}: has no trigger, so say with --where which cases it covers")
    now = datetime.now(UTC)
    finding = msgspec.structs.replace(
        finding,
        known=[ACCEPTED],
        reason=reason,
        first_seen=finding.first_seen or now.date().isoformat(),
        accepted_at=now.isoformat(timespec="milliseconds"),
        lapsed_acceptance="",
        regression=False,
        replaces=[],
        guess=msgspec.UNSET,
    )
    with writing(accepted):
        accepted.mkdir(parents=True, exist_ok=True)
    write_json(file := accepted / f"{finding.id}.json", finding)
    for line in accepted_lines(finding):
        say(line)
    say(f"Commit {file}; delete it to undo this.")


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN_FOLDER...")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The merged run folder.")],
    corpus: common.CorpusFolder = None,
    verbose: common.Verbose = False,
) -> None:
    """Merge the shards of a run, or several runs, into one report."""
    summary, findings = merge_folders(folders, out, corpus or current_project().corpus, REPORTS)
    common.conclude(summary, findings, out, verbose)
