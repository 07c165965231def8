"""The table of commands."""

import typer

from kfuzz.cli import (
    common,
    coverage,
    evaluate,
    export,
    listing,
    nightly,
    replay,
    run,
    schema,
    start,
)
from kfuzz.core.errors import UsageError

app = typer.Typer(
    help="Find the inputs that an accelerator's kernel gets wrong.",
    epilog="Exit status: 0 for no new finding; 1 for a new finding, a replay that still fails, or "
    "coverage below --fail-under; 2 for bad usage, bad input, a run that checked nothing, or any "
    "other error.",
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
app.command("coverage")(coverage.coverage)
app.command("list")(listing.show)
app.command("schema")(schema.schema)
app.command("setup")(listing.setup)


def run_command() -> None:
    """Run the command in `sys.argv`.

    SystemExit is raised only for a status that a command chose, or for an invalid command line. Any
    other exit becomes an ordinary exception.
    """
    try:
        app(prog_name="kfuzz")
    except SystemExit as stop:
        cause = stop.__context__
        if isinstance(cause, typer.Exit) or (cause and stop.code == 2):
            raise
        # Typer exits with 1 for a closed pipe and for an EOFError, which would read as a finding.
        if isinstance(cause, BrokenPipeError | typer.Abort):
            raise cause.__cause__ or cause from None
        raise UsageError(f"code that kfuzz ran called sys.exit({stop.code!r})") from stop
