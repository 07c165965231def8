"""Reports the result of each layer of the user's network, or each case of their case file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kfuzz.core.model_share import named_kernels, percentage, share_of, subjects_by_model
from kfuzz.core.nouns import counted
from kfuzz.core.results import FAILED, LEFT_OUT, NOT_RUN, PASSED, Subject, Summary
from kfuzz.core.target_names import plain_name

NAMES_SHOWN = 3


def sentences(summary: Summary) -> Iterator[str]:
    """Yield the verdict's lines on the layers, and on the share of each model that they make."""
    yield from _states(summary.layers)
    for file, subjects in sorted(subjects_by_model(summary.tallies).items()):
        if model := summary.models.get(file):
            yield from (f"{file}: {note}" for note in model.notes)
            for target in sorted({plain_name(subject.target) for subject in subjects}):
                own = [subject for subject in subjects if plain_name(subject.target) == target]
                if model.layers:
                    yield f"Multiply-adds of {file} that ran on {target}: {_share(summary, own)}"


def _share(summary: Summary, subjects: Sequence[Subject]) -> str:
    model = summary.models[subjects[0].given_file]
    share = share_of(model, subjects, summary.layers)
    unknown = sum(layer.multiply_adds is None for layer in model.layers.values())
    text = "none that could be counted"
    if share.total:
        which = " of those that could be counted" if unknown else ""
        text = f"{percentage(share.ran, share.total)}{which} ({share.ran:,} of {share.total:,})"
    named = share_of(model, subjects, summary.layers, named_kernels(subjects))
    if 0 < named.total < share.total:
        text += f", and {percentage(named.ran, named.total)} of those of the kernels asked for"
    if unknown:
        text += f". The count is unknown for {counted(unknown, 'layer')}"
    return f"{text}."


def _states(layers: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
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
