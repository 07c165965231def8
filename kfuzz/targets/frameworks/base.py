"""A framework that is driven by a few lines of Python, written afresh for each case.

The target runs the very lines that a finding's script shows, so the two cannot drift apart.
"""

import re
from abc import abstractmethod
from functools import cache
from importlib import metadata
from typing import Any

from kfuzz.core.case import Case, Facts, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.limits import Rule
from kfuzz.core.target import Target, Trace
from kfuzz.space.space import Space
from kfuzz.specs.nn import SIGNATURES
from kfuzz.targets.frameworks import scripts

Release = tuple[int, ...]

# For a preamble. glibc then fills each new block with 0x4B, which is finite in every float format.
# Otherwise shrinking ends at a case that fails only by what earlier ones left on the heap.
POISON_HEAP = """\
if sys.platform == "linux":  # M_PERTURB, so that reading uninitialised memory fails every time
    ctypes.CDLL(None).mallopt(-6, 0xB4)
"""


def supported(conditions: dict[str, str]) -> tuple[Rule, ...]:
    """No framework promises how it turns a case away, so none of these is enforced."""
    return tuple(Rule(name, text, enforced=False) for name, text in conditions.items())


def per_axis(facts: Facts, name: str) -> list[int]:
    return [facts[f"{name}_h"], facts[f"{name}_w"]]


class Framework(Target):
    kernels = tuple(SIGNATURES)
    # The distributions that provide it, as a pattern. The extra has the target's own name.
    distributions: str
    preamble: str  # imports, and settings that hold for every case

    def __init__(self) -> None:
        self._names: dict[str, Any] | None = None
        self._spaces: dict[str, Space] = {}

    @abstractmethod
    def lines(self, kernel: str, facts: Facts) -> list[str]:
        """Python that computes the array `y` from the input arrays, each under its own name.

        Facts are numbers, flags and words from a knob's own list, so a file cannot add code here.
        """

    def build(self) -> dict[str, str]:
        return dict(_installed(self.distributions))

    @property
    def release(self) -> Release | None:
        """The installed major and minor version, found without importing it."""
        version = next(iter(self.build().values()), None)
        return tuple(map(int, re.findall(r"\d+", version)[:2])) if version else None

    def start(self) -> None:
        names: dict[str, Any] = {}
        try:
            exec(self.preamble, names)
        except ImportError as error:
            raise UsageError(
                f"the target {self.name} cannot start: {str(error) or 'its import failed'}. "
                f"In kfuzz's folder, run: pip install '.[{self.name}]'"
            ) from None
        self._names = names

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if self._names is None:
            self.start()
        assert self._names is not None
        facts = self._supported_facts(case)
        source = "\n".join(self.lines(case.kernel, facts))
        if trace is not None:
            trace["plan"] = {"source": source}
        given = {name: scripts.portable(array) for name, array in case.inputs.items()}
        names = self._names | given
        try:
            exec(source, names)
        except Exception as error:
            raise _fault(error) from None
        y, x = names["y"], case.inputs["x"]
        return {"y": y.astype(x.dtype, order="C") if y.dtype == given["x"].dtype else y}

    def script(self, case: Case, expected: Tensors) -> str:
        try:
            lines = self.lines(case.kernel, self._supported_facts(case))
        except Refusal:
            return ""
        return scripts.program(self.build(), self.preamble, lines, case, expected["y"])

    def _supported_facts(self, case: Case) -> Facts:
        """A case from a file may lie outside the limits, as a newer release's opset does."""
        if case.kernel not in self._spaces:
            self._spaces[case.kernel] = Space(SIGNATURES[case.kernel], self.limits(case.kernel))
        space = self._spaces[case.kernel]
        facts = space.facts(space.signature.read(case.params, case.inputs))
        if broken := space.broken_rules(facts):
            raise Refusal(f"{broken[0].name}: {self.name} needs {broken[0].condition}")
        return facts


@cache
def _installed(pattern: str) -> tuple[tuple[str, str], ...]:
    """The first on the path, which is the one that an import finds."""
    for each in metadata.distributions():
        if re.fullmatch(pattern, each.name or "", re.IGNORECASE):
            return ((each.name, each.version),)
    return ()


def _fault(error: Exception) -> Fault:
    name, message = type(error).__name__, str(error).strip()
    # Every exception comes from one call, so only its words tell two apart. They end with the
    # reason, after any file name and C++ signature.
    words = re.findall(r"[A-Za-z_]{2,}", message.partition("\n")[0])
    return Fault(f"{name}: {message}"[:2000], "exception", " ".join([f"{name}:", *words[-10:]]))
