"""The share of a model's multiply-adds that a run tested."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kfuzz.core.nouns import counted
from kfuzz.core.results import (
    ALLOW_UNTESTED,
    FAILED,
    LEFT_OUT,
    NOT_RUN,
    PASSED,
    ModelWork,
    Subject,
    Tally,
)
from kfuzz.core.target_names import plain_name

MAX_LEFT_OUT = 0.5  # of a model's multiply-adds, in a run that passes
REASONS_SHOWN = 3


@dataclass(frozen=True)
class Share:
    """A model's multiply-adds by what became of them."""

    ran: int
    total: int
    left_out: Counter[str]  # by reason
    uncounted: Counter[str]  # the number of left-out layers that have no count, by reason
    counted_layers: int
    unsized: Counter[str]  # those of the uncounted layers that a kernel would run, by reason

    @property
    def estimated_left_out(self) -> Counter[str]:
        """The multiply-adds left out, by reason. A layer with no count is taken as average."""
        average = self.total // self.counted_layers if self.counted_layers else 1
        return self.left_out + Counter({why: n * average for why, n in self.uncounted.items()})

    @property
    def part_left_out(self) -> float:
        left_out = self.estimated_left_out.total()
        return left_out and left_out / (self.total - self.left_out.total() + left_out)


def percentage(part: int, whole: int) -> str:
    """Return a share as a percentage, rounded down so that 100% means all."""
    return "under 0.1%" if 0 < 1000 * part < whole else f"{1000 * part // whole / 10:g}%"


def subjects_by_model(tallies: Sequence[Tally]) -> dict[str, list[Subject]]:
    subjects: dict[str, list[Subject]] = {}
    for subject in (tally.subject for tally in tallies if tally.subject.model):
        subjects.setdefault(subject.given_file, []).append(subject)
    return subjects


def share_of(
    model: ModelWork,
    subjects: Sequence[Subject],
    layers: Mapping[str, Mapping[str, str]],
    kernels: Collection[str] | None = None,
) -> Share:
    """Return the share that ran on any target of `subjects`, among the layers of `kernels`."""
    targets = sorted({plain_name(subject.target) for subject in subjects} & layers.keys())
    ran = total = counted_layers = 0
    left_out: Counter[str] = Counter()
    uncounted: Counter[str] = Counter()
    unsized: Counter[str] = Counter()
    for name, layer in model.layers.items():
        if kernels is not None and not any(kernel in kernels for kernel in layer.kernels):
            continue
        prefixed = f"{subjects[0].given_file}: {name}"
        states = [layers[t].get(prefixed) or layers[t].get(name, NOT_RUN) for t in targets]
        work = layer.multiply_adds or 0
        total, counted_layers = total + work, counted_layers + bool(work)
        if any(state.startswith((PASSED, FAILED)) for state in states):
            ran += work
        elif states and all(state.startswith(LEFT_OUT) for state in states):
            reason = states[0].removeprefix(LEFT_OUT)
            if work:
                left_out[reason] += work
            else:
                uncounted[reason] += 1
                unsized.update([reason] if layer.kernels else [])
    return Share(ran, total, left_out, uncounted, counted_layers, unsized)


def named_kernels(subjects: Sequence[Subject]) -> set[str] | None:
    """Return the kernels to which the user limited a run, or None if it is of the whole model."""
    is_limited = all(subject.is_named for subject in subjects)
    return {subject.kernel for subject in subjects} if is_limited else None


def mostly_left_out(
    models: Mapping[str, ModelWork],
    tallies: Sequence[Tally],
    layers: Mapping[str, Mapping[str, str]],
) -> Iterator[str]:
    """Yield a problem for each model of which the run left out too much to count as a pass."""
    for file, subjects in subjects_by_model(tallies).items():
        if file not in models:  # an older release made the run
            continue
        kernels = named_kernels(subjects)
        share = share_of(models[file], subjects, layers, kernels)
        allowed = max(subject.allow_untested or 0 for subject in subjects)
        enough = max(math.ceil(100 * share.part_left_out) / 100, ALLOW_UNTESTED)
        accept = f"accept this with --allow-untested {enough:g}"
        # No estimate will do for these, which in a speech model can be most of the work.
        if share.unsized and allowed <= MAX_LEFT_OUT:
            yield (
                f"{file}: the share that ran is not known, because kfuzz lacks the sizes of "
                f"{counted(share.unsized.total(), 'product')}, as {_main(share.unsized)}. "
                f"If you cannot give them, {accept}."
            )
        elif share.part_left_out > max(allowed, MAX_LEFT_OUT):
            among = f" in the layers of {', '.join(sorted(kernels))}" if kernels else ""
            guess = f", taking {counted(share.uncounted.total(), 'uncounted layer')} as average"
            yield (
                f"{file}: {share.part_left_out:.0%} of the multiply-adds{among} were left out"
                f"{guess if share.uncounted else ''}, as {_main(share.estimated_left_out)}. Give "
                "the target the kernels and extras that it lacks, name the kernels to test, as in "
                f"`kfuzz run KERNEL --model FILE`, or {accept}."
            )


def _main(reasons: Counter[str]) -> str:
    return "; and as ".join(reason for reason, _ in reasons.most_common(REASONS_SHOWN))
