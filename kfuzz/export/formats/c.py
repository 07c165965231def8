"""Writes a suite as C99: constant data, and a runner that calls the C target's adapter."""

from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

from kfuzz.core.buffers import PLAIN, c_values
from kfuzz.core.case import Array
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import bits
from kfuzz.export.formats import TEMPLATES, Files
from kfuzz.export.suite import Entry, Suite

RUNTIME = ("kfuzz.h", "kfuzz_core.h", "kfuzz_core.c")
RUNNER = ("kfuzz_cases.h", "kfuzz_suite.c", "kfuzz_main.c")
# The overhead of a buffer in kfuzz_core.c, in bytes: a guard on each side, slack for alignment, and
# its bookkeeping record.
GUARD, ROOMY, RECORD = 64, 64, 128
ROW_CHARACTERS = 96


class _Tensor(NamedTuple):
    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]  # in the case's axis order, not the kernel's
    axes: tuple[int, ...]
    arrays: dict[str, Array]  # by role, in the kernel's layout
    align: int
    overread: int


def files(suite: Suite) -> Files:
    runtime = resources.files("kfuzz") / "targets" / "native" / "runtime"
    yield from ((name, (runtime / name).read_bytes()) for name in RUNTIME)
    templates = resources.files(__package__) / "templates"
    yield from ((name, (templates / name).read_bytes()) for name in RUNNER)

    signature, buffers = suite.signature, suite.buffers
    cases = []
    for name, entry in suite:
        tensors = list(_tensors(suite, entry))
        cases.append((name, entry.why, _values(suite, entry, tensors), tensors))
    names = ("kernel", *signature.given, *(f"{name}.in_place" for name in signature.mutated))
    max_tensors = max(len(tensors) for *_, tensors in cases)
    data = max(sum(map(_buffer_bytes, tensors)) for *_, tensors in cases)
    text = sum(len(name) + 1 for name in names) + max(len(v.encode()) for _, _, v, _ in cases) + 2
    suite.manifest.peak_ram = data + max_tensors * (2 * GUARD + RECORD) + text
    context = {
        "manifest": suite.manifest,
        "cases": cases,
        "names": " ".join(names),
        "max_tensors": max_tensors,
        "data_bytes": data,
        "text_bytes": text,
        "record": RECORD,
        "scratch": buffers.scratch,
        "string": _string,
        "rows": _rows,
    }
    for name in ("kfuzz_suite.h", "kfuzz_cases.c"):
        yield name, TEMPLATES.get_template(f"{name}.jinja").render(context).encode()


def _values(suite: Suite, entry: Entry, tensors: list[_Tensor]) -> str:
    """Return the case's values, separated by spaces.

    Their names are stored once for the suite, since they would be most of a small case's size.
    """
    kernel, facts = suite.manifest.kernel, entry.case.facts
    pairs = (c_values("", [name], facts).split(" ")[1] for name in suite.signature.given)
    order = [tensor.name for tensor in tensors]  # an input comes before the output of its name
    places = (str(order.index(name) + 1) for name in suite.signature.mutated)
    return " ".join([kernel, *(pair.partition("=")[2] for pair in pairs), *places])


def _tensors(suite: Suite, entry: Entry) -> Iterator[_Tensor]:
    buffers, inputs = suite.buffers, suite.signature.inputs
    arrays: dict[tuple[str, str], dict[str, Array]] = {(name, "ABSENT"): {} for name in inputs}
    for name, role, array in entry.tensors():
        arrays.pop((name, "ABSENT"), None)
        arrays.setdefault((name, "INPUT" if role == "input" else "OUTPUT"), {})[role] = array
    for (name, role), parts in arrays.items():
        if not parts:
            yield _Tensor(name, role, "int8", (), (), {}, 1, 0)
            continue
        arranged = {part: suite.arranged(name, part, array) for part, array in parts.items()}
        first, order = next(iter(parts.values())), suite.order_of(name, role.lower())
        if dtype_of(first).is_packed:  # the runner knows only its bytes
            first, order = arranged["input"], PLAIN
        yield _Tensor(
            name,
            role,
            first.dtype.name,
            first.shape,
            buffers.axes(order, first.ndim),
            arranged,
            buffers.align_of(name, first.itemsize),
            buffers.overread_of(name),
        )


def _buffer_bytes(tensor: _Tensor) -> int:
    size = max((array.nbytes for array in tensor.arrays.values()), default=0)
    return size + tensor.overread + max(2 * tensor.align, ROOMY)


def _rows(array: Array) -> Iterator[str]:
    """Yield the lines of a C array initializer.

    Elements are written as hex bit patterns, which need no float parser and keep a NaN's payload.
    """
    digits = 2 * array.itemsize
    codes, count = bits(array).ravel().tolist(), ROW_CHARACTERS // (digits + 3)
    for start in range(0, len(codes), count):
        yield "".join(f"0x{code:0{digits}x}," for code in codes[start : start + count])


def _string(text: str) -> str:
    """Return a C string literal. Question marks are escaped, since they could start a trigraph."""
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode()
    )
    return f'"{"".join(escaped)}"'
