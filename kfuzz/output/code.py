"""Line and branch coverage of a target's source code, as text and in lcov format."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from kfuzz.core.printable import printable
from kfuzz.core.results import Summary
from kfuzz.core.tracing import CodeCoverage, SourceCoverage


class Missed(NamedTuple):
    """The functions, lines and branches of one source file that never ran."""

    file: str
    lines_run: int
    lines: int
    functions: list[str]
    # The next two fields exclude the lines inside those functions.
    line_ranges: list[str]
    branch_lines: list[str]  # lines that ran but have a branch that was never taken


def merged(summaries: Sequence[Summary]) -> tuple[dict[str, CodeCoverage], list[str]]:
    """Merge the runs' code coverage by target.

    Also returns a note for each target whose source changed between the runs.
    """
    code: dict[str, CodeCoverage] = {}
    changed = set()
    for summary in sorted(summaries, key=lambda run: run.started):
        for target, coverage in summary.code.items():
            if code.setdefault(target, CodeCoverage(coverage.digest)).digest != coverage.digest:
                changed.add(target)
            code[target].add(coverage)
    note = "The code of {} changed between the runs, so only its last version's lines count."
    return code, [note.format(target) for target in sorted(changed)]


def sentences(code: Mapping[str, CodeCoverage]) -> Iterator[str]:
    """Yield a sentence for each target that says how many of its lines ran."""
    for target, coverage in code.items():
        run, total = coverage.line_counts
        if coverage.problem:
            yield f"Lines run in {target}: not measured, as {coverage.problem.rstrip('.')}."
        elif total:
            unread = ", ".join(name for name, source in coverage.files.items() if not source.lines)
            apart = f", not counting {unread}, which cannot be read" if unread else ""
            share = f"{run:,} of {total:,} ({100 * run // total}%)"
            if coverage.libraries:
                share += " of its sources alone"
                apart += f". Prebuilt code was not measured: {', '.join(coverage.libraries)}"
            yield f"Lines run in {target}: {share}{apart}."


def missed(code: CodeCoverage) -> list[Missed]:
    files = (_missed(name, source) for name, source in sorted(code.files.items()))
    return [file for file in files if file.functions or file.line_ranges or file.branch_lines]


def _missed(name: str, source: SourceCoverage) -> Missed:
    starts: dict[int, bool] = {}
    for line, has_run in source.functions.values():
        starts[line] = has_run or starts.get(line, False)
    in_called, is_called = [], True
    for line in sorted(source.lines.keys() | starts.keys()):
        is_called = starts.get(line, is_called)
        if is_called and line in source.lines:
            in_called.append(line)
    ranges = []
    for has_run, group in groupby(in_called, source.lines.__getitem__):
        first, *rest = group
        if not has_run:
            ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    functions = sorted(
        (line, function) for function, (line, ran) in source.functions.items() if not ran
    )
    return Missed(
        name,
        sum(source.lines.values()),
        len(source.lines),
        [f"{function} (line {line})" for line, function in functions],
        ranges,
        [str(n) for n in in_called if source.lines[n] and not all(source.branches.get(n, ()))],
    )


def as_text(code: Mapping[str, CodeCoverage]) -> str:
    lines = []
    for target, coverage in code.items():
        lines += ["", *sentences({target: coverage})]
        for file in missed(coverage):
            lines.append(f"  {file.file}: {file.lines_run:,} of {file.lines:,}")
            parts = {
                "Functions that never ran": file.functions,
                "Other lines that never ran": file.line_ranges,
                "Lines with a branch that was never taken": file.branch_lines,
            }
            lines += [f"    {title}: {', '.join(items)}" for title, items in parts.items() if items]
    return printable("".join(f"{line}\n" for line in lines))


def as_lcov(code: Mapping[str, CodeCoverage]) -> str:
    """Return the coverage as an lcov tracefile.

    Every count is 0 or 1, because execution counts mean little under fuzzing.
    """
    lines = []
    for target, coverage in code.items():
        for name, source in sorted(coverage.files.items()):
            lines += [f"TN:{target.replace('-', '_')}", f"SF:{name}", *_records(source)]
    return "".join(f"{' '.join(line.splitlines())}\n" for line in lines)


def _records(source: SourceCoverage) -> Iterator[str]:
    # Use symbol names. lcov cuts a name at its first comma, so it would merge overloads whose names
    # include their parameter lists.
    named = (
        (source.symbols.get(name, name), function) for name, function in source.functions.items()
    )
    functions = sorted(named, key=lambda pair: pair[1])
    yield from (f"FN:{line},{name}" for name, (line, _) in functions)
    yield from (f"FNDA:{int(has_run)},{name}" for name, (_, has_run) in functions)
    yield f"FNF:{len(functions)}"
    yield f"FNH:{sum(has_run for _, (_, has_run) in functions)}"
    for line, ways in sorted(source.branches.items()):
        for number, is_taken in enumerate(ways):
            yield f"BRDA:{line},0,{number},{int(is_taken) if source.lines.get(line) else '-'}"
    yield f"BRF:{sum(map(len, source.branches.values()))}"
    yield f"BRH:{sum(map(sum, source.branches.values()))}"
    yield from (f"DA:{line},{int(has_run)}" for line, has_run in sorted(source.lines.items()))
    yield f"LF:{len(source.lines)}"
    yield f"LH:{sum(source.lines.values())}"
    yield "end_of_record"
