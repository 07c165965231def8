"""Reports the result of each layer of the user's network, or each case of their case file."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kfuzz.core.results import FAILED, LEFT_OUT, NOT_RUN, PASSED

NAMES_SHOWN = 3


def sentences(layers: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    for target, states in layers.items():
        counts = Counter(state.partition(":")[0] for state in states.values())
        kinds = (PASSED, FAILED, NOT_RUN, LEFT_OUT.partition(":")[0])
        totals = ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds if counts[kind])
        yield f"Given layers or cases on {target}, at their true sizes: {totals}."
        for state, names in by_state(states).items():
            if state != PASSED:
                more = f" and {len(names) - NAMES_SHOWN:,} more" if names[NAMES_SHOWN:] else ""
                yield f"{', '.join(names[:NAMES_SHOWN])}{more}: {in_words(state)}."


def in_words(state: str) -> str:
    """Reword a layer's stored state so that it reads as part of a sentence."""
    return (
        state.replace(LEFT_OUT, "left out, as ", 1)
        if state.startswith(LEFT_OUT)
        else state.replace(":", "", 1)
    )


def by_state(states: Mapping[str, str]) -> dict[str, list[str]]:
    """Group the layers' names by their state."""
    names: dict[str, list[str]] = {}
    for name, state in sorted(states.items(), key=lambda pair: (pair[1], len(pair[0]), pair[0])):
        names.setdefault(state, []).append(name)
    return names
