"""The lines beside a run's verdict that say how large its cases were."""

import textwrap
from collections.abc import Iterator, Sequence

from kfuzz.core.results import Tally, added_up, by_kernel_and_target
from kfuzz.output.finding_text import WIDTH

_UNBROKEN_SPACE = "\N{NO-BREAK SPACE}"


def sentences(tallies: Sequence[Tally]) -> Iterator[str]:
    """Yield the largest sizes that were checked. A run of release 0.2 or a suite has none."""
    totals = [total for total in map(added_up, by_kernel_and_target(tallies)) if total.largest]
    if not totals:
        return
    sizes = _of_one(totals[0]) if len(totals) == 1 else _of_many(totals)
    lines = textwrap.fill(f"Largest sizes checked: {sizes}.", WIDTH, subsequent_indent="  ")
    yield lines.replace(_UNBROKEN_SPACE, " ")
    yield _offsets(totals)
    for target in dict.fromkeys(t.subject.target for t in totals if t.large_cases_are_slow):
        yield (
            f"Large cases took most of the time on {target}. To make them smaller, give it a lower "
            "work_budget in kfuzz.toml, or use --work-budget. Its tiles and memory always get room."
        )


def _of_one(tally: Tally) -> str:
    sizes = (f"{size} = {value:,}" for size, value in tally.largest.items() if value > 1)
    return ", ".join(size.replace(" ", _UNBROKEN_SPACE) for size in sizes)


def _of_many(tallies: Sequence[Tally]) -> str:
    def work(tally: Tally) -> int:
        return tally.largest.get("work", 0)

    least, most = min(tallies, key=work), max(tallies, key=work)
    return (
        f"work = {work(most):,} for {most.subject.kernel} on {most.subject.target}, and only "
        f"{work(least):,} for {least.subject.kernel} on {least.subject.target}"
    )


def _offsets(tallies: Sequence[Tally]) -> str:
    count = sum(tally.sources.get("huge", 0) for tally in tallies)
    without = [t.subject.kernel for t in tallies if t.subject.huge and "huge" not in t.sources]
    if not count and not without:
        return "No case with an offset past 2^31 ran: --huge adds them."
    sentence = f"Cases with an offset past 2^31: {count}."
    if without:
        sentence += (
            f" None was checked for {', '.join(dict.fromkeys(without))}. Such a case must be "
            "within the target's limits, and the operator must have independent axes in its Sizes."
        )
    return sentence
