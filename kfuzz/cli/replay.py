"""The `kfuzz replay` and `kfuzz shrink` commands."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from kfuzz.cli import common
from kfuzz.cli.common import complain, say
from kfuzz.cli.evaluate import read_cases
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.core.files import error_context, write_json, writing
from kfuzz.core.finding import Finding, replay_command
from kfuzz.core.results import Subject
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.defects import diagnose_known
from kfuzz.engine.diagnose.drafts import draft, space_around
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.diagnose.replay import earlier_calls
from kfuzz.engine.diagnose.replay import replay as replay_finding
from kfuzz.engine.diagnose.trials import Trial, TrialLog
from kfuzz.engine.finding_files import finding_files, read_finding
from kfuzz.engine.run.campaign import duration
from kfuzz.engine.run.corpus import Corpus, read_accepted, remembered
from kfuzz.engine.run.moved_findings import after_move
from kfuzz.engine.run.new_findings import NewFindings
from kfuzz.output import finding_text
from kfuzz.project import catalogue
from kfuzz.project.catalogue import named_by_file
from kfuzz.project.current import current_project
from kfuzz.project.worker import open_comparison
from kfuzz.space.records import from_record
from kfuzz.targets.rtl.target import RtlTarget

EFFORT = 8  # `kfuzz shrink` gets this many times a run's steps, to finish what a run cut short


def _comparison(
    record: CaseRecord,
    finding: Finding | None,
    target: str | None,
    against: str | None,
    fix: Sequence[str] | None,
    limits: str | None = None,
) -> Comparison:
    """Open the comparison for a stored case. Command-line options override what the file says."""
    stored = finding.target if finding else record.target
    name = catalogue.target_name(target) if target else named_by_file(stored, "--target")
    if against:
        against = catalogue.target_name(against)
    elif finding and finding.against:
        against = named_by_file(finding.against, "--against")
    against = None if against == "reference" else against
    sides = [name, against] if against else [name]
    defects = catalogue.defects_left(catalogue.BUILT_IN, fix or (), None)(sides)
    if fix and finding and not target and name in catalogue.SIMULATORS:
        # The simulator's own defects cannot be repaired, so the model stands in for it.
        model = catalogue.SIMULATORS[name].name
        say(f"With --fix, the model {model} stands in for {name}.")
        return _comparison(record, finding, model, against, fix, limits)
    if finding and finding.defects is not None and not target:
        defects = tuple(
            defect for defect in finding.defects if defects is None or defect in defects
        )
    if finding and finding.limits and not limits:
        limits = finding.limits
    return open_comparison(Subject(record.kernel, name, against, defects, limits))


def _waveform(comparison: Comparison, finding: Finding, path: Path) -> Path | None:
    target = comparison.target
    if not isinstance(target, RtlTarget):
        return None
    target.echo = None  # the replay has already shown the target's output
    case = from_record(comparison.kernel.signature, finding.case, finding.breaks)
    return path if target.write_waveform(case, path) else None


def _acceptances(folder: Path | None) -> list[Finding]:
    """Return the accepted findings of every subject, except those whose acceptance has lapsed."""
    project = current_project()
    try:
        accepted = read_accepted(folder, project.accepted)
        corpus = Corpus(project.corpus) if accepted and project.corpus else None
        return [finding for finding in remembered(accepted, corpus) if finding.known]
    except UsageError as error:
        if folder:
            raise
        # Acceptances only label failures here, so one corrupt file need not stop every replay.
        say(f"The accepted findings are left out: {error}")
        return []


def _subject(comparison: Comparison) -> Subject:
    against = comparison.against.name if comparison.against else None
    return Subject(comparison.kernel.name, comparison.target.name, against)


def replay(
    paths: Annotated[list[Path], typer.Argument(metavar="FINDING_OR_FOLDER...")],
    target: common.Target = None,
    against: common.Against = None,
    fix: common.Fix = None,
    waves: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write an RTL design's waveforms.")
    ] = Path("reports/waves"),
    accepted: common.AcceptedFolder = None,
) -> None:
    """Run findings again, and say which still fail."""
    files = [file for path in paths for file in finding_files(after_move(path))]
    if not files:
        if all((path / "run.json").exists() for path in paths):
            say("No finding to replay.")
            return
        raise UsageError(f"{', '.join(map(str, paths))}: holds no finding")
    acceptances = _acceptances(accepted)
    failing = unchecked = 0
    for file in files:
        try:
            finding = read_finding(file)
            with error_context(file):
                comparison = _comparison(finding.case, finding, target, against, fix)
                common.echo(comparison.target)
                own = list(filter(_subject(comparison).owns, acceptances))
                result = replay_finding(comparison, finding, own)
                shown = result.failure or finding
                waveform = _waveform(comparison, shown, waves / f"{file.stem}.vcd")
        except UsageError as error:  # one bad file should not stop the other replays
            complain(str(error))
            unchecked += 1
            continue
        if result.failure:
            failing += 1
            note = " (the shrunk case passes, but not the original)" if result.only_original else ""
            say(f"FAILS {file}{note}")
            say(finding_text.describe(result.failure))
        elif result.refused is None:
            say(f"FIXED {file}")
        else:
            say(f"FIXED {file}, by refusing the case: {result.refused}")
        if waveform:
            say(f"  waveform {waveform}")
        if result.failure:
            say("")
    if len(files) > 1:
        rest = f", {unchecked} not replayed" if unchecked else ""
        say(f"{failing} still failing, {len(files) - failing - unchecked} fixed{rest}.")
    if unchecked:
        raise typer.Exit(2)
    raise typer.Exit(1 if failing else 0)


def shrink(
    path: Annotated[Path, typer.Argument(metavar="CASE", help="A finding, or a file of one case.")],
    target: common.Target = None,
    against: common.Against = None,
    fix: common.Fix = None,
    limits: common.LimitsOf = None,
    seconds: Annotated[
        str,
        typer.Option(
            "--time",
            metavar="60s",
            help="Time limit for shrinking, and again for finding the trigger.",
        ),
    ] = "60s",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the finding.")] = Path(
        "reports/shrunk"
    ),
) -> None:
    """Shrink a failing case, and write it as a finding."""
    backstop = duration(seconds)
    (place, record, stored), *more = islice(read_cases(after_move(path)), 2)
    if more:
        raise UsageError(f"{path}: holds several cases, and shrink takes one")
    breaks = stored.breaks if stored else None
    with error_context(place):
        comparison = replace(
            _comparison(record, stored, target, against, fix, limits), known_issues=()
        )
        earlier = earlier_calls(comparison, stored) if stored else []
        case = from_record(comparison.kernel.signature, record, breaks)
        comparison.check_breaks(case.facts, breaks)
    case = comparison.space.with_facts(case)
    try:
        verdict = comparison.judge_after(earlier, case, breaks)
        if verdict.refused is not None:
            raise UsageError(
                f"{place}: {comparison.target.name} refuses the case: {verdict.refused}"
            )
        if verdict.failure is None:
            say(f"The case passes on {comparison.target.name}, so there is nothing to shrink.")
            return
        known = known_issues(comparison, case, breaks, verdict)[:1]
        if known:
            first = draft(comparison, case, verdict, breaks, None, known)
            finding = diagnose_known(comparison, first, backstop)
        else:
            new = NewFindings(
                TrialLog(comparison), lambda: backstop, only_first=True, effort=EFFORT
            )
            trial, space = Trial((case,), verdict, breaks), space_around(comparison, case, breaks)
            new.record(trial, space, None, earlier)
            (finding,) = new.found.values()
        if stored and stored.original and not finding.after:
            finding.original = stored.original
    finally:
        comparison.reset()
    file = out / "findings" / f"{finding.id}.json"
    finding.replay = shlex.join(replay_command(finding, file))
    with writing(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
    write_json(file, finding)
    say(finding_text.describe(finding))
    if comparison.jit:
        say(f"Compilations: {comparison.compilations:,}.")
    raise typer.Exit(0 if known else 1)
