"""Learns the names of a kernel's outputs, which its declaration does not give."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random

from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.operators.kernel import Kernel, Settings
from kfuzz.space.space import Space

SAMPLES = 50


def sampled_output_names(kernel: Kernel, limits: Limits, settings: Settings) -> Iterator[str]:
    """Yield the output names of some cases within `limits`, with repeats."""
    space = Space(kernel.signature, limits)
    rng = Random(0)
    for seed in range(SAMPLES):
        if facts := kernel.strategy.sample(space, rng, tries=4):
            case = kernel.signature.case(facts, kernel.strategy.tensors(facts, seed))
            with suppress(Refusal):
                yield from kernel.oracle(case, settings).outputs
