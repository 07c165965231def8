"""The `kfuzz export` and `kfuzz check` commands."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

from kfuzz.cli.common import AllowUntested, CasesFrom, Dim, Model, Verbose, conclude, say
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.nouns import counted
from kfuzz.export import write
from kfuzz.export.check import check_outputs
from kfuzz.export.store import manifest_path
from kfuzz.export.suite import MAX_WIDTH
from kfuzz.output.text import HOLES_SHOWN
from kfuzz.project.given.dims import parse_dims

DEFAULT_CASES, MAX_CASES = 300, 20_000

Width = Annotated[
    int | None, typer.Option(metavar="BITS", help="Word width of hex files: a multiple of 8.")
]


def export(
    kernel: Annotated[str, typer.Argument(metavar="KERNEL")],
    format: Annotated[str, typer.Option(metavar="jsonl|npz|c|hex")],
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A file for jsonl or NAME.npz; else a folder.")
    ],
    target: Annotated[
        str | None,
        typer.Option(metavar="T", help="Use this target's limits, arithmetic and layout."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N")] = 0,
    cases: Annotated[
        int, typer.Option(min=1, max=MAX_CASES, metavar="N", help="The maximum number of cases.")
    ] = DEFAULT_CASES,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Such as 'stride_h <= 2'. Repeatable."),
    ] = None,
    budget: Annotated[
        str | None, typer.Option("--bytes", metavar="64K", help="The maximum size of all tensors.")
    ] = None,
    finding: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Add a finding, or a folder of them. Repeatable."),
    ] = None,
    only_findings: Annotated[
        bool, typer.Option("--only-findings", help="Export only the findings' cases.")
    ] = False,
    width: Width = None,
    model: Model = None,
    dim: Dim = None,
    cases_from: CasesFrom = None,
) -> None:
    """Write a fixed suite with expected outputs, which runs without kfuzz."""
    if (format := format.lower()) not in write.FORMATS:
        raise unknown("format", format, write.FORMATS)
    if only_findings and not finding:
        raise UsageError("--only-findings needs --finding")
    if width is not None and format != "hex":
        raise UsageError("--width applies only to --format hex")
    request = write.ExportRequest(
        kernel,
        format,
        out,
        seed,
        cases,
        target,
        where or (),
        math.inf if budget is None else _size(budget),
        finding or (),
        only_findings,
        _checked_width(width) or 8,
        model,
        cases_from,
        parse_dims(dim or ()),
    )
    manifest = write.export(request)
    holes, bins = manifest.uncovered, len(manifest.bins)
    if holes:
        rest = len(holes) - HOLES_SHOWN
        lines = holes[:HOLES_SHOWN]
        if rest > 0:
            lines.append(f"and {rest} more; see {manifest_path(out)}")
        say("\n  ".join(["Bins left uncovered:", *lines]))
    for note in manifest.notes:
        say(note)
    if manifest.peak_ram:
        say(f"Peak RAM: {manifest.peak_ram:,} bytes, plus the kernel's scratch and the stack.")
    covered = f", and {bins - len(holes)} of {bins} bins covered. Seed {seed}" if bins else ""
    say(
        f"Wrote {counted(len(manifest.cases), 'case')} of {manifest.kernel} for {manifest.target} "
        f"to {out}: {manifest.bytes:,} bytes of tensors{covered}."
    )


def check(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A suite from `kfuzz export`.")],
    outputs: Annotated[
        Path,
        typer.Argument(metavar="OUTPUTS", help="A folder of files, JSON Lines, or NAME.npz."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under reports/.")
    ] = None,
    width: Width = None,
    allow_untested: AllowUntested = None,
    verbose: Verbose = False,
) -> None:
    """Check the outputs that a board or a simulator gave for an exported suite."""
    conclude(*check_outputs(suite, outputs, out, _checked_width(width), allow_untested), verbose)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,6})?) *(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise UsageError(f"--bytes {text[:80]}: write a size such as 4096, 64K or 1.5M")
    return int(float(match[1]) * (1 << 10 * " kmg".index(match[2] or " ")))


def _checked_width(width: int | None) -> int | None:
    if width is not None and (width % 8 or not 8 <= width <= MAX_WIDTH):
        raise UsageError(f"--width {width}: must be a multiple of 8, from 8 to {MAX_WIDTH} bits")
    return width
