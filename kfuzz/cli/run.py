"""The `kfuzz run` command."""

import argparse
import gc
import hashlib
import math
import re
import signal
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kfuzz.cli.common import (
    AcceptedFolder,
    Against,
    AllowUntested,
    CasesFrom,
    CorpusFolder,
    Dim,
    Fix,
    LimitsOf,
    Model,
    OnlyDefect,
    Verbose,
    conclude,
    say,
)
from kfuzz.cli.progress import progress
from kfuzz.core.errors import UsageError, explained, show_traceback
from kfuzz.core.finding import replay_command
from kfuzz.core.results import UNIT_CASES, UnitResult
from kfuzz.core.size_limits import MAX_GENERATED_WORK
from kfuzz.core.stop_signals import STOP_SIGNALS
from kfuzz.engine.run.campaign import (
    DEFAULT_CASES,
    Budget,
    Campaign,
    DefectShrinker,
    duration,
    run_campaign,
)
from kfuzz.engine.run.cluster import connect
from kfuzz.engine.run.corpus import Corpus, read_accepted, remembered
from kfuzz.engine.run.folder import RunFolder, default_path, set_aside_earlier_run
from kfuzz.engine.run.pool import Workers, cores, pool
from kfuzz.output.reports import REPORTS
from kfuzz.project import catalogue
from kfuzz.project.current import current_project
from kfuzz.project.given.dims import parse_dims
from kfuzz.project.subjects import Request, new_seed, orphans, subjects_of
from kfuzz.project.worker import (
    release_targets,
    run_unit,
    run_unit_on_cluster,
    runner_of,
    shrink_known,
    suitable,
)

MAX_JOBS = 1024
REASONS_SHOWN = 3  # reasons printed for leaving kernels out


class RunCommand(TyperCommand):
    """The `run` command, which clears the output folder before even option parsing can fail.

    Otherwise a nightly job that failed to start would merge yesterday's results, and pass.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--out", nargs="?")
        out = parser.parse_known_args(args)[0].out
        if out and "--help" not in args:
            set_aside_earlier_run(Path(out))
        return super().parse_args(ctx, args)


def run(
    kernels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KERNEL]...", help="Names or patterns. Default: all."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="T",
            help="A target's name, or module:function. Repeatable. Default: yours, or every model.",
        ),
    ] = None,
    against: Against = None,
    fix: Fix = None,
    only_defect: OnlyDefect = None,
    limits: LimitsOf = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Such as 'stride_h <= 2'. Repeatable."),
    ] = None,
    negative: Annotated[
        bool, typer.Option("--negative", help="Add cases that break one rule and must be refused.")
    ] = False,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Default: a new one.")
    ] = None,
    cases: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help=f"Cases per kernel and target. Default: {DEFAULT_CASES}."
        ),
    ] = None,
    seconds: Annotated[
        str | None,
        typer.Option("--time", metavar="30s", help="Time for the whole run: 30s, 10m or 2h."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            "-j",
            "--jobs",
            min=1,
            max=MAX_JOBS,
            metavar="N",
            help="Worker processes. Default: one per core.",
        ),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run shard I of N, counting from 1.")
    ] = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first new finding.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a new folder under reports/.")
    ] = None,
    corpus: CorpusFolder = None,
    accepted: AcceptedFolder = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    model: Model = None,
    dim: Dim = None,
    cases_from: CasesFrom = None,
    allow_untested: AllowUntested = None,
    work_budget: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_GENERATED_WORK,
            metavar="N",
            help="Max multiply-adds of a generated case.",
        ),
    ] = None,
    huge: Annotated[
        bool, typer.Option("--huge", help="Add cases with offsets past 2^31. They need gigabytes.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Fuzz kernels on targets, and shrink what fails."""
    current_project()
    if cases and seconds:
        raise UsageError("give --cases or --time, not both")
    if shard and seed is None:
        raise UsageError("--shard needs --seed, the same for every shard")
    limit = None if seconds is None else duration(seconds)
    budget = Budget(cases or DEFAULT_CASES, limit, _shard(shard or "1/1"), fail_fast)
    request = Request(
        kernels or (),
        target or (),
        against,
        fix or (),
        only_defect,
        limits,
        where or (),
        negative,
        allow_untested,
        model,
        cases_from,
        parse_dims(dim or ()),
        work_budget=work_budget,
        huge=huge,
    )
    subjects = subjects_of(request)
    seed = new_seed() if seed is None else seed
    say(f"Seed {seed}")  # printed before any user code is imported
    subjects, reasons = suitable(subjects)
    shown = reasons if verbose or len(reasons) <= REASONS_SHOWN + 1 else reasons[:REASONS_SHOWN]
    for reason in shown:
        say(f"Left out: {reason}")
    if len(shown) < len(reasons):
        say(f"Left out: {len(reasons) - len(shown)} more, which --verbose lists")
    given = {subject: len(runner_of(subject).search_space.single_cases) for subject in subjects}
    max_units = len(subjects) * math.ceil(budget.cases / UNIT_CASES) + sum(given.values())
    jobs = min(jobs or cores(), MAX_JOBS if limit else max_units)

    exclusive = [subject.target for subject in subjects if catalogue.board_of(subject.target)]
    if exclusive and scheduler:
        raise UsageError(f"{exclusive[0]} is exclusive, so it cannot run on a cluster")
    if len(exclusive) == len(subjects):  # any more workers would only wait for their turn
        jobs = min(jobs, len(set(map(catalogue.board_of, exclusive))))

    corpus = corpus or current_project().corpus
    store = Corpus(corpus) if corpus else None
    earlier = remembered(read_accepted(accepted, current_project().accepted), store)

    gc.freeze()  # objects loaded so far are permanent, so the collector can skip them
    learned = store.learned() if store else {}
    campaign = Campaign(subjects, seed, budget, earlier, learned=learned, given=given)
    with connect(scheduler) if scheduler else nullcontext() as cluster:
        asked = (sorted(map(repr, subjects)), budget.cases, budget.seconds)
        plan = hashlib.sha256(repr(asked).encode()).hexdigest()[:12]
        label = "{}/{}".format(*budget.shard) if shard else None
        folder = RunFolder(out or default_path(seed), seed, replay_command, label, store, plan)
        folder.notes += orphans(earlier)
        status, problems = "interrupted", []
        try:
            with nullcontext(cluster) if cluster else pool(jobs) as workers:
                _run_into(folder, campaign, workers)
            status = "complete"
        except KeyboardInterrupt:
            pass
        except Exception as error:  # save the findings so far, whatever caused the error
            show_traceback(error)
            status, problems = "incomplete", [explained(error)]
        for stop in STOP_SIGNALS:  # a late signal would leave the reports half written
            signal.signal(stop, signal.SIG_IGN)
        release_targets()
        summary, findings = folder.close(status, problems, REPORTS)
    conclude(summary, findings, folder.path, verbose)


def _run_into(folder: RunFolder, campaign: Campaign, workers: Workers) -> None:
    defects = DefectShrinker(shrink_known, campaign.budget, workers)
    with progress(folder, campaign.budget, len(campaign.subjects)) as advance:

        def record(result: UnitResult) -> None:
            folder.add(result)
            advance(result)
            defects.start(result.tally.subject, result.findings)

        if workers.share_our_disk:
            corpus = str(folder.corpus.path.absolute()) if folder.corpus else None
            run_campaign(replace(campaign, corpus=corpus), run_unit, record, folder.drafts, workers)
        else:
            run_campaign(campaign, partial(run_unit_on_cluster, folder.id), record, None, workers)
        defects.finish(folder.merge)


def _shard(given: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", given.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {given}: write I/N, with I from 1 to N")
    return int(match[1]), int(match[2])
