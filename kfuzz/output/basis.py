"""The lines beside a run's verdict that say how much the run really tested."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from kfuzz.core.nouns import counted
from kfuzz.core.results import WHOLE, Summary, Tally, by_kernel_and_target
from kfuzz.output import code, layers, sizes

NARROWINGS_SHOWN = 6
CONDITIONS_SHOWN = 400  # characters


def basis_of_run(summary: Summary) -> list[str]:
    """Return the lines that say how much was tested, including layers and code coverage."""
    return [
        *basis(summary.tallies),
        *layers.sentences(summary),
        *code.sentences(summary.code),
    ]


def basis(tallies: Sequence[Tally]) -> list[str]:
    """Return lines on the conditions, refusals, unchecked outputs, sizes and the like."""
    lines = list(narrowings(tallies))
    if tried := [tally for tally in tallies if tally.valid or tally.refused]:
        lines.append(_line("Cases refused", tried, lambda t: (t.refused, t.valid + t.refused)))
    if measured := [tally for tally in tallies if tally.blind is not None and tally.valid]:
        title = "Saturated or unchecked outputs"
        lines.append(_line(title, measured, lambda t: (t.blind or 0, WHOLE * t.valid)))
    if errors := [tally for tally in tallies if tally.worst_ulps is not None]:
        worst = max(errors, key=lambda tally: tally.worst_ulps or 0)
        size = f"{worst.worst_ulps:g} ULP"
        lines.append(f"Worst error of a function: {size}, for {_name(worst)}.")
    return [*lines, *sizes.sentences(tallies), *_compilations(tallies)]


def _compilations(tallies: Sequence[Tally]) -> Iterator[str]:
    if compiled := [tally for tally in tallies if tally.compilations]:
        count = sum(tally.compilations for tally in compiled)
        cases = sum(tally.cases + tally.refused for tally in compiled)
        failed = " and for diagnosing their failures" if any(t.failed for t in compiled) else ""
        yield f"Compilations: {count:,}, for {counted(cases, 'case')}{failed}."
    for target in dict.fromkeys(t.subject.target for t in tallies if t.seems_to_compile):
        yield (
            f"The target {target} is slow only on new shapes and parameters, as if it compiled "
            "for each. Give it jit = true in kfuzz.toml, and kfuzz runs more data on fewer shapes."
        )


def narrowings(tallies: Sequence[Tally]) -> Iterator[str]:
    """Yield a "Tested only where" line for each set of conditions that restricted the cases."""
    narrowed: dict[tuple[str, ...], list[Tally]] = {}
    pairs = by_kernel_and_target(tallies)
    for runs in pairs:
        tested = [set(tally.narrowed_by) for tally in runs if tally.valid]
        for conditions in dict.fromkeys(tuple(tally.narrowed_by) for tally in runs):
            # "Only" would be false if another run, with fewer conditions, went further.
            if conditions and not any(other < set(conditions) for other in tested):
                narrowed.setdefault(conditions, []).append(runs[0])
    for conditions, group in islice(narrowed.items(), NARROWINGS_SHOWN):
        scope = ""
        if len(group) < len(pairs):
            more = f" and {len(group) - 1} more" if len(group) > 1 else ""
            scope = f", for {_name(group[0])}{more}"
        text = textwrap.shorten("; ".join(conditions), CONDITIONS_SHOWN, placeholder=" ...")
        yield f"Tested only where: {text}{scope}."
    if len(narrowed) > NARROWINGS_SHOWN:
        yield f"And {len(narrowed) - NARROWINGS_SHOWN} more sets of conditions, in run.json."


def _line(
    title: str, tallies: Sequence[Tally], fraction: Callable[[Tally], tuple[int, int]]
) -> str:
    """Return a line with the overall percentage, and that of the worst kernel and target."""

    def share(some: Sequence[Tally]) -> float:
        parts, wholes = zip(*map(fraction, some), strict=True)
        return float(sum(parts) / max(sum(wholes), 1))

    worst = max(tallies, key=lambda tally: share([tally]))
    total, worst_text = _percent(share(tallies)), _percent(share([worst]))
    if worst_text == total:
        return f"{title}: {total}."
    return f"{title}: {total}, and {worst_text} for {_name(worst)}."


def _name(tally: Tally) -> str:
    return f"{tally.subject.kernel} on {tally.subject.target}"


def _percent(share: float) -> str:
    """Format a share as a percentage, using 0% and 100% only when they are exact."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
