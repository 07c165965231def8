"""Reads which lines, functions and branches ran, through the compiler's own gcov."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.tracing import SourceCoverage
from kfuzz.targets.native import toolchain
from kfuzz.targets.native.build import RUNTIME, BuildSettings

_LINE = re.compile(r"\s*([^:\s]+):\s*(\d+):(.*)")
_FUNCTION = re.compile(r"^function (.+) called (\d+) ", re.MULTILINE)
_BRANCH = re.compile(r"branch +\d+ (?:taken (\d+)|never executed)")
_SYSTEM_HEADERS = "/usr/"


def command_for(build_settings: BuildSettings) -> list[str]:
    """Return the gcov command that matches the compiler, since gcov reads no other's files."""
    compiler, root = build_settings.compiler, build_settings.root
    is_clang = "clang" in toolchain.version(compiler, root).lower()
    name = "llvm-cov" if is_clang else "gcov"
    found = toolchain.tool([*compiler, f"-print-prog-name={name}"], root).stdout.strip()
    installed = os.path.realpath(shutil.which(compiler[-1]) or name)
    beside = re.sub(r"(gcc|clang)(?=[-.\d]*$)", name, installed)
    for program in filter(None, map(shutil.which, (beside, found))):
        if name in Path(program).name:
            return [program, "gcov"] if is_clang else [program]
    raise UsageError(f"{name} is not installed{', which comes with llvm' if is_clang else ''}")


def read(
    command: Sequence[str], objects: Sequence[Path], counts: Path, root: Path
) -> dict[str, SourceCoverage]:
    """Run gcov and return each source's coverage. `counts` is the folder of .gcda files."""
    notes = [obj.with_suffix(".gcno") for obj in objects if obj.with_suffix(".gcno").exists()]
    for note in notes:
        (counts / note.name).symlink_to(note.absolute())
    files: dict[str, SourceCoverage] = {}

    def run_gcov(*options: str) -> str:
        options += ("--stdout", "--branch-probabilities", "--branch-counts")
        paths = (str(counts / note.name) for note in notes)
        done = toolchain.tool([*command, *options, *paths], root)
        if done.returncode or not any(counts.glob("*.gcda")):
            reason = done.stderr.strip()[:300] or "no counts were written"
            raise UsageError(f"gcov failed: {reason}")
        return done.stdout

    text = run_gcov()
    mangled = [name for name, _ in _FUNCTION.findall(text)]
    symbols = {}
    if any(name.startswith("_Z") for name in mangled):
        text = run_gcov("--demangled-names")
        demangled = (name for name, _ in _FUNCTION.findall(text))
        symbols = dict(zip(demangled, mangled, strict=True))
    for section in re.split(r"^\s*-:\s*0:Source:", text, flags=re.MULTILINE)[1:]:
        name, _, listing = section.partition("\n")
        path = Path(os.path.normpath(root / name))
        is_own = path.is_relative_to(root)
        if path.parent == RUNTIME or (str(path).startswith(_SYSTEM_HEADERS) and not is_own):
            continue
        # gcov lists nothing of a file that is not there, such as the template that `#line` names.
        if (source := _parse_listing(listing)).lines or not path.exists():
            shown = str(path.relative_to(root)) if is_own else os.path.normpath(name)
            source.symbols = {n: symbols[n] for n in source.functions if symbols.get(n, n) != n}
            files.setdefault(shown, SourceCoverage()).add(source)
    return files


def _parse_listing(listing: str) -> SourceCoverage:
    """Parse one file's listing. Each instance of a template or inline function repeats lines."""
    source = SourceCoverage()
    line = branch = 0
    starting: list[tuple[str, bool]] = []
    for text in listing.split("\n"):
        if match := _LINE.match(text):
            count, line, branch = match[1], int(match[2]), 0
            if count != "-":
                source.add(SourceCoverage(lines={line: count[0].isdigit() and count[0] != "0"}))
            source.add(SourceCoverage(functions={name: (line, ran) for name, ran in starting}))
            starting = []
        elif match := _FUNCTION.match(text):
            starting.append((match[1], match[2] != "0"))
        elif (match := _BRANCH.match(text)) and "(throw)" not in text:
            taken = [False] * branch + [(match[1] or "0") != "0"]
            source.add(SourceCoverage(branches={line: taken}))
            branch += 1
    return source
