"""The reference implementations as a target, to evaluate cases or to compare a target with."""

from collections.abc import Mapping

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.core.target import Target, Trace
from kfuzz.operators.kernel import Kernel
from kfuzz.space.reading import with_facts


class Reference(Target):
    name = "reference"
    takes_any_values = True

    def __init__(self, catalogue: Mapping[str, Kernel], extras: tuple[str, ...] = ()) -> None:
        """Generate cases only with these `extras`, although the reference supports them all."""
        self.catalogue, self.kernels, self.extras = catalogue, tuple(catalogue), extras

    def limits(self, kernel: str) -> Limits:
        return self.catalogue[kernel].limits.borrowed(enforced=False) + Limits(extras=self.extras)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        kernel = self.catalogue[case.kernel]
        case = with_facts(kernel.signature, case)
        if broken := kernel.signature.broken_rules(case.facts):
            raise Refusal(f"breaks the rule {broken[0].name} ({broken[0].condition})")
        return {name: want.value for name, want in kernel.expect(case, self).outputs.items()}
