"""Merges run folders, such as the shards of one run, into one."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.files import check_format, converted, error_context, json_files, read_document
from kfuzz.core.finding import Finding, replay_command
from kfuzz.core.known_issue import acceptance_of
from kfuzz.core.nouns import counted
from kfuzz.core.results import FORMAT, Summary, UnitResult
from kfuzz.core.upgrade import upgrade_summary
from kfuzz.engine.finding_files import check_finding, read_finding
from kfuzz.engine.run.corpus import Corpus, replay_key
from kfuzz.engine.run.folder import Render, RunFolder, set_aside_earlier_run
from kfuzz.engine.run.merge import Merge

MISMATCHES_SHOWN = UNREPLAYED_SHOWN = 3

SHOWN = 20  # how many missing shards are listed


def read_summary(folder: Path) -> Summary:
    document = read_document(folder / "run.json")
    with error_context(folder / "run.json"):
        check_format(document, "run", FORMAT)
        summary = converted(document, Summary)
    upgrade_summary(summary)
    return summary


def _read(folder: Path, problems: list[str]) -> tuple[Summary, list[Finding]]:
    """Return a run's summary, and its findings as they were before the run merged them."""
    summary = read_summary(folder)
    with error_context(folder / "run.json"):
        for index, finding in enumerate(summary.fixed):
            with error_context(f"fixed[{index}]"):
                check_finding(finding)
    files = (*json_files(folder / "findings"), *json_files(folder / "variants"))
    # A killed run has findings that its summary does not list yet.
    findings = {}
    for file in files:  # a variant replaces the merged finding of the same id
        try:
            findings[file.stem] = read_finding(file)
        except UsageError as error:
            problems.append(str(error))
    lacking = sorted({*summary.new, *summary.known} - {file.stem for file in files})
    problems += [f"{folder}: lacks findings/{name}.json" for name in lacking]
    for finding in findings.values():
        finding.hits = summary.unmerged.get(finding.id, finding.hits)
    return summary, list(findings.values())


def _gaps(parts: dict[Path, Summary]) -> list[str]:
    gaps = [
        f"{path} is {s.status.replace('running', 'unfinished')}"
        for path, s in parts.items()
        if s.status != "complete"
    ]
    present: dict[tuple[int, int, str], list[int]] = {}
    for summary in parts.values():
        if summary.shard:
            index, count = map(int, summary.shard.split("/"))
            present.setdefault((summary.seed, count, summary.plan), []).append(index)
    for (seed, count, _), indices in present.items():
        missing = sorted(set(range(1, count + 1)) - set(indices))
        gaps += [f"shard {index}/{count} of seed {seed} is missing" for index in missing[:SHOWN]]
        if len(missing) > SHOWN:
            gaps.append(f"so are {len(missing) - SHOWN:,} more shards of seed {seed}")
    return gaps


def _shard_mismatches(parts: dict[Path, Summary]) -> Iterator[str]:
    """Yield the differences in version, settings or build between shards of the same run.

    Shards written by release 0.1 can be told apart only by their plan.
    """
    shards = [(path, summary) for path, summary in parts.items() if summary.shard]
    for (path, one), (other_path, other) in combinations(shards, 2):
        if (one.seed, one.plan) != (other.seed, other.plan):
            continue  # different runs, whose missing shards are reported elsewhere
        differences = ["the version of kfuzz"] if one.version != other.version else []
        for name in sorted(one.targets.keys() & other.targets.keys()):
            ours, theirs = (s.targets[name].settings | s.targets[name].build for s in (one, other))
            keys = sorted(k for k in ours.keys() | theirs.keys() if ours.get(k) != theirs.get(k))
            differences += [f"`{key}` of the target {name}" for key in keys]
        if differences:
            listed = ", ".join(differences)
            yield f"{path} and {other_path} are not of one run: they differ in {listed}"


def _unreplayed(stored: Sequence[Finding], merge: Merge) -> list[str]:
    """Return the ids of corpus findings that no merged run replayed, and so may still fail.

    As in a run, only findings of the merged kernels and targets count.
    """
    reported = merge.candidates.values()
    replayed = {key for tally in merge.tallies.values() for key in tally.replayed}
    replayed.update(map(replay_key, (*reported, *merge.fixed.values())))
    new = {
        name for report in reported if not report.known for name in (report.id, *report.replaces)
    }
    honoured = {report.id: acceptance_of(report) for report in reported if report.known}
    names = []
    for finding in stored:
        if finding.id in new or not any(subject.owns(finding) for subject in merge.tallies):
            continue
        has_lapsed = honoured.get(finding.id) == finding.lapsed_acceptance != ""
        if has_lapsed or not (finding.fixed or replay_key(finding) in replayed):
            names.append(finding.id)
    return sorted(names)


def _corpus_problems(corpus: Corpus, merge: Merge) -> list[str]:
    """Return the problems that fail the merge if its runs did not use this corpus."""
    try:
        names = _unreplayed(corpus.findings(), merge)
    except UsageError as error:
        return [str(error)]
    if not names:
        return []
    listed = ", ".join(names[:UNREPLAYED_SHOWN]) + (", ..." if names[UNREPLAYED_SHOWN:] else "")
    return [
        f"the runs did not replay {counted(len(names), 'finding')} of the corpus in "
        f"'{corpus.path}', which may still fail: {listed}. Run them again with that --corpus."
    ]


def merge_folders(
    folders: Sequence[Path], out: Path, corpus: Path | None, reports: Mapping[str, Render]
) -> tuple[Summary, list[Finding]]:
    """Merge run folders into `out`. An unreadable folder makes the result incomplete."""
    parts, findings = {}, {}
    problems: list[str] = []
    for path in dict.fromkeys(folders):
        try:
            parts[path], findings[path] = _read(path, problems)
        except UsageError as error:
            problems.append(str(error))
    if all(out.resolve() != path.resolve() for path in folders):
        set_aside_earlier_run(out)
    if not parts:
        raise UsageError(problems[0])
    seen: dict[tuple[object, ...], Path] = {}
    for path, summary in parts.items():
        key = (summary.seed, summary.shard, *(tally.subject for tally in summary.tallies))
        if seen.setdefault(key, path) != path and summary.tallies:
            raise UsageError(f"{seen[key]} and {path} hold the same cases, which would count twice")
    problems += _gaps(parts)
    problems += islice(_shard_mismatches(parts), MISMATCHES_SHOWN)

    first = min(parts.values(), key=lambda summary: summary.started)
    folder = RunFolder(out, first.seed, replay_command, corpus=Corpus(corpus) if corpus else None)
    # Derive the id from the runs, so that merging them again adds no second history entry.
    runs = sorted((part.started, part.seconds, part.plan) for part in parts.values())
    folder.id = hashlib.sha256(repr(runs).encode()).hexdigest()[:8]
    folder.span = first.started, max(summary.seconds for summary in parts.values())
    if len(seeds := sorted({summary.seed for summary in parts.values()})) > 1:
        folder.notes.append(f"This merges runs of seeds {', '.join(map(str, seeds))}.")
    for summary in sorted(parts.values(), key=lambda each: each.started):
        folder.merge.add_code(summary.code)
        folder.merge.models |= summary.models
        folder.merge.add_layers(summary.layers, [tally.subject for tally in summary.tallies])
    for path, summary in parts.items():
        folder.notes += [note for note in summary.notes if note not in folder.notes]
        for tally in summary.tallies:
            folder.merge.add(UnitResult(tally, [], targets=summary.targets))
        for finding in findings[path]:
            folder.merge.add_finding(finding)
        folder.merge.fixed |= {finding.id: finding for finding in summary.fixed}
    status = "incomplete" if problems else "complete"
    if folder.corpus:
        problems += _corpus_problems(folder.corpus, folder.merge)
    return folder.close(status, problems, reports)
