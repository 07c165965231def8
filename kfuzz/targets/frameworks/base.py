"""A framework that is driven by a few lines of Python, written afresh for each case.

The target runs the very lines that a finding's script shows, so the two cannot drift apart.
"""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import metadata
from typing import Any

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import Fault, Refusal, UsageError, explained
from kfuzz.core.limits import Limits, unenforced
from kfuzz.core.oracle import Expected
from kfuzz.core.target import Target, Trace
from kfuzz.operators.kernel import Binding, Kernel, Release
from kfuzz.space.extras import without_other_extras
from kfuzz.space.reading import facts_of
from kfuzz.space.space import Space
from kfuzz.targets.frameworks import scripts

# For a preamble. glibc then fills each new block with 0x4B, which is finite in every float format.
# Otherwise shrinking ends at a case that fails only by what earlier ones left on the heap.
POISON_HEAP = """\
if sys.platform == "linux":  # M_PERTURB, so that reading uninitialised memory fails every time
    ctypes.CDLL(None).mallopt(-6, 0xB4)
"""


class Framework(Target):
    """It runs each kernel that is declared with a binding for it."""

    # The distributions that provide it, as a pattern. The extra has the target's own name.
    distributions: str
    preamble: str  # imports, and settings that hold for every case

    def __init__(self, catalogue: Mapping[str, Kernel]) -> None:
        self.catalogue = catalogue
        self._names: dict[str, Any] | None = None
        self._spaces: dict[str, Space] = {}
        # What answers `call_of`. A fresh interpreter lacks the kernels, and asks its parent.
        self.operator = self

    @cached_property
    def kernels(self) -> tuple[str, ...]:  # type: ignore[override]
        """Working these out declares every kernel, which a run of one need not."""
        return tuple(name for name, each in self.catalogue.items() if self.name in each.frameworks)

    def limits(self, kernel: str) -> Limits:
        binding = self._binding(kernel)
        given = binding.supports(self.release) if callable(binding.supports) else binding.supports
        rules = given if isinstance(given, Mapping) else {text: text for text in given}
        declared = self.catalogue[kernel]
        extras = declared.signature.extras if binding.extras is None else binding.extras
        # No framework promises how it turns a case away.
        own = Limits(unenforced(rules), binding.facts, tuple(binding.options), extras=tuple(extras))
        settings = declared.settings_of(self)
        return own + declared.configure({name: settings[name] for name in declared.settings})

    def build(self) -> dict[str, str]:
        return dict(_installed(self.distributions))

    @property
    def release(self) -> Release | None:
        """The installed major and minor version, found without importing it."""
        version = next(iter(self.build().values()), None)
        return tuple(map(int, re.findall(r"\d+", version)[:2])) if version else None

    def survives_fork(self) -> bool:
        """Whether it would work in a fork of this process, as the process now is."""
        return True

    def call_of(self, case: Case) -> tuple[str, str | None]:
        """The Python that runs a case, and the format of `y` if the kernel names one."""
        source = "\n".join(self._lines(case))
        return source, facts_of(self.catalogue[case.kernel].signature, case).get("y_dtype")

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

    @np.errstate(invalid="ignore")  # a signalling NaN may be converted
    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if self._names is None:
            self.start()
        assert self._names is not None
        source, wanted = self.operator.call_of(case)
        if trace is not None:
            trace["plan"] = {"source": source}
        given = {name: scripts.portable(array) for name, array in case.inputs.items()}
        names = self._names | given
        try:
            self._execute(source, case, names)
        except (MemoryError, OSError) as error:  # the machine's fault, not the framework's
            raise UsageError(f"the target {self.name} could not run: {explained(error)}") from None
        except Exception as error:
            raise _fault(error) from None
        if "y" not in names:
            raise UsageError(f"the lines of the {self.name} binding of {case.kernel} do not set y")
        y = np.asarray(names["y"])
        if wanted:
            is_standing_in = y.dtype == np.float32 and not DTYPES[wanted].in_numpy
            return {"y": y.astype(DTYPES[wanted].numpy if is_standing_in else y.dtype, order="C")}
        for name, array in case.inputs.items():
            if y.dtype == given[name].dtype:  # which may stand for a type that NumPy lacks
                return {"y": y.astype(array.dtype, order="C")}
        return {"y": y}

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        try:
            lines = self._lines(case)
        except Refusal:
            return ""
        return scripts.program(self.build(), self.preamble, lines, case, expected["y"])

    def _execute(self, source: str, case: Case, names: dict[str, Any]) -> None:
        exec(source, names)

    def _binding(self, kernel: str) -> Binding:
        return self.catalogue[kernel].frameworks[self.name]

    def _lines(self, case: Case) -> list[str]:
        """A case from a file may lie outside the limits, as a newer release's opset does."""
        signature = self.catalogue[case.kernel].signature
        if case.kernel not in self._spaces:
            limits = without_other_extras(signature, self.limits(case.kernel))
            self._spaces[case.kernel] = Space(signature, limits)
        space = self._spaces[case.kernel]
        facts = space.facts(facts_of(signature, case))
        if broken := space.broken_rules(facts):
            raise Refusal(f"{broken[0].name}: {self.name} needs {broken[0].condition}")
        return self._binding(case.kernel).lines(signature.case(facts, case.inputs))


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
