"""`kfuzz list` and `kfuzz setup`"""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from kfuzz.cli.common import say
from kfuzz.core.errors import UsageError, unknown
from kfuzz.kernels import KERNELS
from kfuzz.operators.kernel import Kernel
from kfuzz.output.text import WIDTH
from kfuzz.project import catalogue
from kfuzz.space.signature import Knob
from kfuzz.targets import sophgo_setup
from kfuzz.targets.frameworks import FRAMEWORKS
from kfuzz.targets.sophgo import Simulator


def show(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A kernel, target or defect to detail.")
    ] = None,
) -> None:
    """List the kernels, the targets and the known vendor defects."""
    wanted = name and name.lower()
    if not wanted:
        _section("Kernels", ((kernel.name, kernel.summary) for kernel in KERNELS.values()))
        _section("Targets", _targets())
        _section("Vendor defects", ((d.name, d.effect) for d in catalogue.DEFECTS.values()))
        say("`kfuzz list NAME` gives the details of one.")
    elif wanted in KERNELS:
        _kernel(KERNELS[wanted])
    elif wanted in catalogue.DEFECTS:
        _section(wanted, list(vars(catalogue.DEFECTS[wanted]).items())[1:])
    elif wanted in (targets := [*catalogue.BUILT_IN, *catalogue.USER_TARGETS]):
        _target(wanted)
    else:
        raise unknown("name", wanted, [*KERNELS, *targets, *catalogue.DEFECTS])


def setup(what: Annotated[str, typer.Argument(metavar="sophgo")]) -> None:
    """Download Sophgo's simulator (312 MB, of which 3 MB are kept), for the sophgo-* targets."""
    if what.lower() != "sophgo":
        raise unknown("thing to set up", what, ["sophgo"])
    say(f"Sophgo's simulator is in {sophgo_setup.install()}")


def _section(title: str, pairs: Iterable[tuple[str, str]]) -> None:
    rows = list(pairs)
    if rows:
        indent = max(len(name) for name, _ in rows) + 4
        lines = (
            textwrap.fill(f"  {name:<{indent - 2}}{text}", WIDTH, subsequent_indent=" " * indent)
            for name, text in rows
        )
        say("\n".join([title, *lines, ""]))


def _targets() -> Iterator[tuple[str, str]]:
    for name, own in catalogue.USER_TARGETS.items():
        yield name, f"your own, in {own.language}: {', '.join(own.kernels)}"
    for name, model in catalogue.MODELS.items():
        yield name, f"model: {', '.join(k.partition('.')[2] for k in model.kernels)}"
    for name, chip in catalogue.SIMULATORS.items():
        try:
            Simulator(chip)
            yield name, "the vendor's simulator"
        except UsageError:
            yield name, "the vendor's simulator; needs `kfuzz setup sophgo`"
    for name in FRAMEWORKS:
        yield name, f"the framework, for nn.*; needs kfuzz's extra `{name}`"
    yield "reference", "what each kernel means"
    yield "module:function", "your own Python function"


def _values(knob: Knob) -> str:
    span = knob.values
    text = f"{span[0]}..{span[-1]}" if isinstance(span, range) else ", ".join(map(str, span))
    where = "".join(f"; only where {each}" for each in (knob.when, knob.stored) if each)
    return f"{text}; default {knob.default}{where}"


def _kernel(kernel: Kernel) -> None:
    signature = kernel.signature
    say(f"{kernel.name}: {kernel.summary}\n")
    _section(
        "Inputs",
        (
            (
                name,
                f"[{', '.join(map(str, spec.shape))}] of {spec.dtype}"
                + "; optional" * bool(spec.when),
            )
            for name, spec in signature.inputs.items()
        ),
    )
    params = [(name, _values(knob)) for name, knob in signature.params.items()]
    if (series := signature.series) and series.param:
        params.append((series.param, f"a list of 1 to {len(series.items)} sizes"))
    _section("Parameters", params)
    others = [(n, _values(k)) for n, k in signature.knobs.items() if n not in signature.params]
    _section("Other names, for conditions and for C adapters", [*others, *signature.facts.items()])
    _section(
        "Settings of a target",
        ((n, ", ".join(map(str, v)).lower()) for n, v in kernel.settings.items()),
    )
    _section("Rules", ((rule.name, rule.condition) for rule in signature.rules))


def _target(name: str) -> None:
    model = catalogue.model_of(name)
    for kernel in catalogue.kernels_of(name):
        limits = catalogue.limits_of(name, KERNELS[kernel])
        _section(f"Limits of {kernel}", ((rule.name, rule.condition) for rule in limits.rules))
    _section("Vendor defects", ((d.name, d.effect) for d in (model.catalogue if model else ())))
