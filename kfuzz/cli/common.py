"""Options and output that several commands share."""

from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from kfuzz.core.finding import Finding
from kfuzz.core.printable import printable
from kfuzz.core.results import ALLOW_UNTESTED, Summary
from kfuzz.output import brief, text
from kfuzz.project.catalogue import is_built_in
from kfuzz.project.current import current_project
from kfuzz.targets.supervised import Supervised

Target = Annotated[
    str | None,
    typer.Option("--target", metavar="T", help="A target's name, or module:function."),
]
Against = Annotated[
    str | None, typer.Option(metavar="T", help="Compare with this target, not the reference.")
]
Fix = Annotated[
    list[str] | None,
    typer.Option(metavar="DEFECT|all", help="Fix a vendor defect in the models. Repeatable."),
]
OnlyDefect = Annotated[
    str | None, typer.Option(metavar="DEFECT", help="Fix every vendor defect except this one.")
]
LimitsOf = Annotated[
    str | None,
    typer.Option(
        "--limits", metavar="T", help="Apply this built-in target's limits to a Python target."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Add the layers of this ONNX or TensorFlow Lite model."),
]
Dim = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=SIZE", help="The size of a dynamic axis of the model. Repeatable."),
]
CasesFrom = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="CASES.jsonl", help="Add these cases, or cases of these shapes."
    ),
]
AllowUntested = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help=f"The share of cases that may be refused or uninformative. Default: {ALLOW_UNTESTED}.",
    ),
]
CorpusFolder = Annotated[
    Path | None,
    typer.Option("--corpus", metavar="DIR", help="Keep findings and history here between runs."),
]
AcceptedFolder = Annotated[
    Path | None,
    typer.Option("--accepted", metavar="DIR", help="Accepted findings. Default: kfuzz-accepted."),
]
Verbose = Annotated[
    bool, typer.Option("-v", "--verbose", help="Print every kernel's counts and every finding.")
]

COLOURS = {"NEW ": "red", "FAILS ": "red", "KNOWN ": "yellow", "FIXED ": "green", "No new": "green"}


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"kfuzz {metadata.version('kfuzz')}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
]


def load_project(context: typer.Context, version: Version = False) -> None:
    # `run` does this itself, once it has cleared the folder that it is to write.
    if context.invoked_subcommand != "run":
        current_project()


def say(paragraph: str) -> None:
    """Print a paragraph, colouring its first line if that starts with a status such as NEW."""
    first, newline, rest = printable(paragraph).partition("\n")
    colour = next((colour for start, colour in COLOURS.items() if first.startswith(start)), None)
    typer.echo((typer.style(first, fg=colour, bold=True) if colour else first) + newline + rest)


def echo(target: object) -> None:
    """Forward whatever the user's own target prints to standard error."""
    if isinstance(target, Supervised) and not is_built_in(target.name):
        target.echo = lambda words: typer.echo(printable(words), nl=False, err=True)


def complain(message: str) -> None:
    typer.echo(f"kfuzz: error: {printable(message)}", err=True)


def conclude(
    summary: Summary, findings: Sequence[Finding], folder: Path, verbose: bool = False
) -> NoReturn:
    """Print the run's report, and exit with its status."""
    *paragraphs, verdict = (text if verbose else brief).report(summary, findings, folder)
    for paragraph in paragraphs:
        say("")
        say(paragraph)
    say("")
    for problem in summary.problems:
        complain(problem)
    say(verdict)
    only_interrupted = summary.status == "interrupted" and not (summary.new or summary.problems)
    raise typer.Exit(130 if only_interrupted else summary.exit_status)
