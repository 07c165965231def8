"""A framework that is driven by a few lines of Python, written afresh for each case.

The target runs the very lines that a finding's script shows, so the two cannot drift apart.
"""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError, explained
from kfuzz.core.limits import Limits, unenforced
from kfuzz.core.oracle import Expected
from kfuzz.core.target import Trace
from kfuzz.operators.kernel import Binding, Kernel, Release, like_outputs
from kfuzz.space.extras import without_other_extras
from kfuzz.space.reading import facts_of, with_facts
from kfuzz.space.space import Space
from kfuzz.targets.frameworks import scripts
from kfuzz.targets.split import Call, SplitTarget

# For a preamble. glibc then fills each new block with 0x4B, which is finite in every float format.
# Otherwise shrinking ends at a case that fails only by what earlier ones left on the heap.
POISON_HEAP = """\
if sys.platform == "linux":  # M_PERTURB, so that reading uninitialised memory fails every time
    ctypes.CDLL(None).mallopt(-6, 0xB4)
"""


class Request(NamedTuple):
    source: str  # the Python that runs the case
    inputs: Tensors
    outputs: list[str]


class Framework(SplitTarget):
    """A target that runs each kernel that has a binding for it."""

    # The distributions that provide it, as a pattern. The extra has the target's own name.
    distributions: str
    preamble: str  # imports, and settings that hold for every case

    def __init__(self, catalogue: Mapping[str, Kernel]) -> None:
        super().__init__()
        self.catalogue = catalogue
        self._names: dict[str, Any] | None = None
        self._spaces: dict[str, Space] = {}

    @cached_property
    def kernels(self) -> tuple[str, ...]:  # type: ignore[override]
        """The kernels that this framework can run. Lazy, since it declares every kernel."""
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

    def worker(self) -> "Framework":
        return type(self)({})

    def run_with(self, call: Call, case: Case, trace: Trace | None) -> Tensors:
        lines = self._lines(case)
        formats = self._output_formats(case)
        source = "\n".join(self._program(lines, case, list(formats)))
        if trace is not None:
            trace["plan"] = {"source": source}
        outputs: Tensors = call(Request(source, case.inputs, list(formats)), None)
        if missing := [name for name in formats if name not in outputs]:
            raise UsageError(
                f"the lines of the {self.name} binding of {case.kernel} do not set {missing[0]}"
            )
        return {name: _in_format(outputs[name], formats[name]) for name in formats}

    def _output_formats(self, case: Case) -> dict[str, np.dtype[Any]]:
        kernel = self.catalogue[case.kernel]
        try:
            like = like_outputs(kernel, case, self.outer)
        except Refusal:  # values that no target promises to take can still be evaluated
            complete = with_facts(kernel.signature, case)
            expected = kernel.expect_under(complete, kernel.settings_of(self))
            like = {name: want.value for name, want in expected.outputs.items()}
        return {name: array.dtype for name, array in like.items()}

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
    def call(self, request: Request, trace: Trace | None) -> Tensors:
        assert self._names is not None
        given = {name: scripts.portable(array) for name, array in request.inputs.items()}
        # An input that is also an output may be updated in place.
        names = self._names | given | {n: given[n].copy() for n in request.outputs if n in given}
        try:
            self._execute(request, names)
        except (MemoryError, OSError) as error:  # the machine's fault, not the framework's
            raise UsageError(f"the target {self.name} could not run: {explained(error)}") from None
        except Exception as error:
            raise _fault(error) from None
        return {name: np.asarray(names[name]) for name in request.outputs if name in names}

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        try:
            lines = self._program(self._lines(case), case, list(expected))
        except Refusal:
            return ""
        return scripts.program(self.build(), self.preamble, lines, case, expected)

    def _program(self, lines: list[str], case: Case, outputs: list[str]) -> list[str]:
        """Return a binding's lines, with whatever this framework needs around them."""
        return lines

    def _execute(self, request: Request, names: dict[str, Any]) -> None:
        exec(request.source, names)

    def _binding(self, kernel: str) -> Binding:
        return self.catalogue[kernel].frameworks[self.name]

    def _lines(self, case: Case) -> list[str]:
        """Return the binding's lines, or refuse a case outside its limits, as a file may hold."""
        signature = self.catalogue[case.kernel].signature
        if case.kernel not in self._spaces:
            limits = without_other_extras(signature, self.limits(case.kernel))
            self._spaces[case.kernel] = Space(signature, limits)
        space = self._spaces[case.kernel]
        facts = space.facts(facts_of(signature, case))
        if broken := space.broken_rules(facts):
            raise Refusal(f"{broken[0].name}: {self.name} needs {broken[0].condition}")
        return self._binding(case.kernel).lines(signature.case(facts, case.inputs))


@np.errstate(invalid="ignore")  # a signalling NaN may be converted
def _in_format(output: Array, wanted: np.dtype[Any]) -> Array:
    """Convert an output back, if its type stands for one that NumPy lacks."""
    stand_in = scripts.portable(np.empty(0, wanted)).dtype
    return np.asarray(output, wanted if output.dtype == stand_in else output.dtype, order="C")


@cache
def _installed(pattern: str) -> tuple[tuple[str, str], ...]:
    """Return the name and version of the first matching distribution, which an import finds."""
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
