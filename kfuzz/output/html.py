"""Renders a run as one self-contained HTML file."""

from collections.abc import Sequence
from functools import cache

import jinja2
from markupsafe import Markup

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted, plural_of
from kfuzz.core.printable import printable
from kfuzz.core.results import PastRun, Summary
from kfuzz.output import (
    by_format,
    cards,
    code,
    commands,
    coverage_html,
    drawing,
    error_text,
    finding_text,
    layers,
    matrix_drawing,
    overview,
    tensor_text,
    trigger_text,
)
from kfuzz.output.basis import basis_of_run
from kfuzz.output.overview import Pairing, Status

NEW_UNFOLDED = 3  # with more new findings than this, their cards start folded
NIGHTS_SHOWN = 30


def render(summary: Summary, findings: Sequence[Finding]) -> str:
    pairings = overview.pairings(summary, findings)
    sections = cards.cards(overview.by_status(summary, findings), pairings)
    new = sections[Status.NEW]
    return _template().render(
        summary=summary,
        verdict=overview.verdict(summary),
        problems=overview.problems(summary),
        basis=basis_of_run(summary),
        findings=findings,
        sections=sections,
        totals=overview.totals(summary, findings),
        unfolded=len(new) <= NEW_UNFOLDED,
        unlisted=overview.unlisted(summary, findings),
        pairings=pairings,
        formats=by_format.table(summary.tallies, findings),
        grids=_grids(pairings),
        nights=_nights(summary),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kfuzz.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        PROVISIONAL=finding_text.PROVISIONAL,
        STACK_SHOWN=overview.STACK_SHOWN,
        Status=Status,
        cell_width=drawing.cell_width,
        commands_for=commands.offered,
        is_provisional=trigger_text.is_provisional,
        file_argument=commands.file_argument,
        met=overview.met,
        overrun=drawing.overrun,
        refusal=overview.refusal,
        slice_shown=drawing.slice_shown,
        trigger_text=trigger_text,
        STATEFUL=finding_text.STATEFUL,
        build=finding_text.build,
        call=finding_text.call,
        earlier_calls=finding_text.earlier_calls,
        clipped=overview.clipped,
        coverage=overview.coverage,
        layers_by_state=layers.by_state,
        code_missed=code.missed,
        coverage_panels=coverage_html.panels,
        error_text=error_text,
        matrix_pictures=matrix_drawing.pictures,
        plural_of=plural_of,
        heat_maps=drawing.heat_maps,
        parameters=finding_text.parameters,
        percent=overview.percent,
        counted=counted,
        trace_parts=cards.trace_parts,
        values=tensor_text.values,
        window=drawing.window,
        without_hits=finding_text.without_hits,
    )
    environment.filters["count_of"] = "{:,}".format
    return environment.get_template("report.html")


def _visible(value: object) -> object:
    """Spell out the unprintable characters in a template value.

    HTML escaping leaves control characters invisible, and UTF-8 cannot encode lone surrogates.
    """
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _grids(pairings: Sequence[Pairing]) -> list[tuple[list[str], list[str]]]:
    """Return the rows and columns of each family's table. One table would be mostly empty."""
    families: dict[str, list[Pairing]] = {}
    for pairing in pairings:
        families.setdefault(pairing.kernel.partition(".")[0], []).append(pairing)
    return [
        (
            sorted({pairing.kernel for pairing in family}),
            sorted({pairing.target for pairing in family}),
        )
        for family in families.values()
    ]


def _nights(summary: Summary) -> list[PastRun]:
    """Return the rows of the trend table: this run, then earlier runs, newest first."""
    this = PastRun(
        started=summary.started,
        seed=summary.seed,
        status="incomplete" if summary.problems else summary.status,
        cases=summary.cases,
        new=len(summary.new),
        known=len(summary.known),
        fixed=len(summary.fixed),
        coverage=overview.coverage(summary.tallies),
    )
    return [this, *reversed(summary.history[-NIGHTS_SHOWN:])]
