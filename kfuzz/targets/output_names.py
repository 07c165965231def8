"""Lists the names of a kernel's outputs, by running its oracle if it does not declare them."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.operators.kernel import Kernel, Settings
from kfuzz.space.space import Space

SAMPLES = 50


def output_names(kernel: Kernel, limits: Limits, settings: Settings) -> Iterator[str]:
    """Yield the output names of cases within `limits`, with repeats."""
    if kernel.signature.declares_outputs:
        yield from kernel.signature.outputs
        return
    space = Space(kernel.signature, limits)
    rng = Random(0)
    for seed in range(SAMPLES):
        if facts := kernel.strategy.sample(space, rng, tries=4):
            case = kernel.signature.case(facts, kernel.strategy.tensors(facts, seed))
            with suppress(Refusal):
                yield from kernel.oracle(case, settings).outputs
