"""The `kfuzz coverage` command."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import write_atomically, writing
from kfuzz.core.printable import printable
from kfuzz.core.results import Summary, bin_counts
from kfuzz.core.upgrade import missing_coverage_notes
from kfuzz.engine.run.merge_folders import read_summary
from kfuzz.output import code, coverage_text, holes, ucis
from kfuzz.output.basis import narrowings
from kfuzz.project.bins import bring_up_to_date
from kfuzz.project.current import current_project

FORMATS = {"text": ".txt", "csv": ".csv", "ucis": ".xml", "lcov": ".info"}


def coverage(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN_FOLDER...")],
    output_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="text|csv|ucis|lcov",
            help="Default: from the suffix of --out, or text.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write to this file, not standard output.")
    ] = None,
    fail_under: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if a smaller share of bins was hit."),
    ] = None,
) -> None:
    """Merge the coverage of runs, and explain each bin that no case hit."""
    output_format = _format(output_format, out)
    min_percent = None if fail_under is None else _percent(fail_under)
    runs, notes = _read(folders)
    tallies = [tally for summary in runs.values() for tally in summary.tallies]
    project = current_project()
    for tally in tallies if project.file else ():
        bring_up_to_date(tally, project.config)
    hit, total = bin_counts(tallies)
    if not total:
        raise UsageError(f"no bin is counted in {', '.join(runs)}, so there is no coverage")

    sections = holes.covered(tallies)
    lines_run, changes = code.merged(list(runs.values()))
    if output_format == "ucis":
        document = ucis.as_ucis(sections, runs)
    elif output_format == "csv":
        document = coverage_text.as_csv(sections)
    elif output_format == "text":
        document = coverage_text.as_text(sections) + code.as_text(lines_run)
    elif not (document := code.as_lcov(lines_run)):
        why = " ".join(code.sentences(lines_run)) or "Only a target with `sources` has them."
        raise UsageError(f"no lines of code are counted in {', '.join(runs)}. {why}")
    if out:
        with writing(out):
            out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, document.encode())
    else:
        typer.echo(document, nl=False)

    lines = [*notes, *changes, *missing_coverage_notes(runs.values()), *narrowings(tallies)]
    verdict = coverage_text.totals(tallies, sections)
    is_too_low = min_percent is not None and 100 * hit < min_percent * total
    if is_too_low:
        verdict = f"Under {min_percent:g}%: {verdict}"
    for line in (*lines, verdict):
        typer.echo(printable(line), err=output_format != "text" and not out)
    raise typer.Exit(1 if is_too_low else 0)


def _format(given: str | None, out: Path | None) -> str:
    if given is None:
        ending = out.suffix.lower() if out else ""
        return next((name for name, suffix in FORMATS.items() if suffix == ending), "text")
    if given.lower() not in FORMATS:
        raise unknown("format", given, FORMATS)
    return given.lower()


def _percent(text: str) -> float:
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number <= 100:
        raise UsageError(f"--fail-under {text[:80]}: must be a percentage, from 0 to 100")
    return number


def _read(folders: Sequence[Path]) -> tuple[dict[str, Summary], list[str]]:
    """Return the runs' summaries by folder, and notes on any duplicate or unfinished runs."""
    runs: dict[str, Summary] = {}
    notes = []
    for path in dict.fromkeys(folders):
        summary = read_summary(path.parent if path.name == "run.json" else path)
        if duplicate := next(
            (name for name, earlier in runs.items() if _is_duplicate(earlier, summary)), None
        ):
            notes.append(f"{path} holds the same cases as {duplicate}, and is counted once.")
            continue
        runs[str(path)] = summary
        if summary.status != "complete":
            notes.append(f"{path} is {summary.status.replace('running', 'unfinished')}.")
    return runs, notes


def _is_duplicate(one: Summary, other: Summary) -> bool:
    return (one.seed, one.shard, one.tallies) == (other.seed, other.shard, other.tallies)
