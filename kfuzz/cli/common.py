"""Options and output that several commands share."""

from typing import Annotated

import typer

from kfuzz.output.text import printable

Target = Annotated[
    str | None,
    typer.Option("--target", metavar="T", help="A built-in target, or module:function."),
]
Against = Annotated[
    str | None, typer.Option(metavar="T", help="Another target, in the reference's place.")
]
Fix = Annotated[
    list[str] | None,
    typer.Option(metavar="DEFECT|all", help="Repair a vendor defect in the models. Repeatable."),
]
OnlyDefect = Annotated[
    str | None, typer.Option(metavar="DEFECT", help="Repair every vendor defect but this one.")
]
LimitsOf = Annotated[
    str | None,
    typer.Option("--limits", metavar="T", help="Give a Python target this built-in one's limits."),
]

COLOURS = {"NEW ": "red", "FAILS ": "red", "KNOWN ": "yellow", "FIXED ": "green", "No new": "green"}


def say(paragraph: str) -> None:
    first, newline, rest = printable(paragraph).partition("\n")
    colour = next((colour for start, colour in COLOURS.items() if first.startswith(start)), None)
    typer.echo((typer.style(first, fg=colour, bold=True) if colour else first) + newline + rest)


def complain(message: str) -> None:
    typer.echo(f"kfuzz: error: {printable(message)}", err=True)
