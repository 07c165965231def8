"""Turns a C or RTL target's keys into its build settings and its buffer layout."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kfuzz.core.buffers import LAYOUTS, WEIGHT_LAYOUTS, Buffers
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.packing import Packing
from kfuzz.operators.kernel import Kernel, Settings
from kfuzz.operators.registry import KERNELS, is_built_in
from kfuzz.project.chip_key import chip_of
from kfuzz.project.entries import CommandEntry, RtlEntry, SourcesEntry
from kfuzz.targets.native import cvikernel
from kfuzz.targets.native.build import BuildSettings
from kfuzz.targets.output_names import output_names

SANITIZERS = ("address", "undefined")


def build_settings_of(name: str, entry: SourcesEntry, root: Path) -> BuildSettings:
    sanitize = not entry.bare_metal if entry.sanitize is None else entry.sanitize
    if isinstance(sanitize, bool):
        sanitize = SANITIZERS if sanitize else ()
    compiler = entry.compiler or tuple(shlex.split(os.environ.get("CC") or "cc"))
    # The C++ compiler of the same toolchain, unless the user names another.
    twin = {"gcc": "g++", "clang": "clang++", "cc": "c++"}
    cxx = (re.sub(r"\b(gcc|clang|cc)(?=[-.\d]*$)", lambda m: twin[m[0]], w) for w in compiler)
    return BuildSettings(
        name,
        root,
        entry.sources,
        entry.include,
        entry.defines,
        compiler,
        entry.cxx or tuple(cxx),
        entry.flags,
        entry.cxx_flags,
        entry.link,
        tuple(sanitizer.lower() for sanitizer in sanitize),
        entry.bare_metal,
        entry.chip,
    )


def buffers_of(
    entry: CommandEntry | RtlEntry,
    table: str,
    kernel: Kernel,
    settings: Settings,
    kernels: Sequence[str],
) -> Buffers:
    """Return how the target takes the tensors of `kernel`.

    `table` names the entry in error messages. `kernels` are all the target's kernels.
    """
    layout, weights = entry.layout.upper(), entry.weights and entry.weights.upper()
    if layout not in LAYOUTS:
        raise UsageError(f"{table}.layout: must be {' or '.join(LAYOUTS)}")
    if weights is not None and weights not in WEIGHT_LAYOUTS:
        raise UsageError(f"{table}.weights: must be one of {', '.join(WEIGHT_LAYOUTS)}")
    align, overread = (entry.align, entry.overread) if isinstance(entry, CommandEntry) else ({}, {})
    _check_buffer_names(f"{table}.align", align, kernels)
    for size in [align] if isinstance(align, int) else align.values():
        if size.bit_count() != 1:
            raise UsageError(f"{table}.align: {size} is not a power of two")
    _check_buffer_names(f"{table}.overread", overread, kernels)
    if chip_of(entry) and not isinstance(align, int):
        tensors = (*kernel.signature.inputs, *kernel.signature.returned)
        align = dict.fromkeys(tensors, cvikernel.ALIGNMENT) | align
    if not kernel.signature.has_images:
        layout, weights = LAYOUTS[0], None
    packing, order = Packing.of_settings(settings), kernel.signature.image_order
    return Buffers(layout, weights, align, overread, packing, order, kernel.signature.output_orders)


def _check_buffer_names(key: str, given: Mapping[str, int] | int, kernels: Sequence[str]) -> None:
    if isinstance(given, int):
        return
    signatures = [KERNELS[kernel].signature for kernel in kernels]
    names = {"scratch"}.union(*({*known.inputs, *known.returned} for known in signatures))
    # Lazy, because a kernel that declares no outputs must be run to learn their names.
    outputs = (name for kernel in kernels for name in _further_outputs(KERNELS[kernel]))
    while unknown_names := given.keys() - names:
        output = next(outputs, None)
        if output is None:
            raise UsageError(f"{key}: {unknown('buffer', min(unknown_names), names)}")
        names.add(output)


def _further_outputs(kernel: Kernel) -> Iterator[str]:
    if not is_built_in(kernel.name):
        limits = kernel.limits + kernel.configure(kernel.default_settings)
        yield from output_names(kernel, limits, kernel.default_settings)
