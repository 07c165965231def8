"""The `kfuzz` command."""

import os
import signal
import sys

import typer

from kfuzz.cli import common, evaluate, export, listing, nightly, replay, run, start
from kfuzz.cli.common import complain
from kfuzz.core.errors import UsageError

app = typer.Typer(
    help="Find the inputs that an accelerator's kernel gets wrong.",
    epilog="Exit status: 0 for no new finding; 1 for a new finding, or a replay that still fails; "
    "2 for bad usage, bad input, or a run that checked nothing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(common.load_project)
app.command("init")(start.init)
app.command("build")(start.build)
app.command("run", cls=run.RunCommand)(run.run)
app.command("replay")(replay.replay)
app.command("shrink")(replay.shrink)
app.command("eval")(evaluate.evaluate)
app.command("export")(export.export)
app.command("check")(export.check)
app.command("accept")(nightly.accept)
app.command("report")(nightly.report)
app.command("list")(listing.show)
app.command("setup")(listing.setup)


def main() -> None:
    # A CI job's timeout is then handled as Ctrl-C is, and keeps every finding so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="kfuzz")
    except UsageError as error:
        complain(str(error))
        sys.exit(2)
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
