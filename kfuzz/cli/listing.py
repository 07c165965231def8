"""The `kfuzz list` and `kfuzz setup` commands."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from kfuzz.cli.common import say
from kfuzz.core.choices import MAX_LISTED, spelled
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.limits import Rule
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS
from kfuzz.output.finding_text import WIDTH
from kfuzz.project import catalogue
from kfuzz.space.knobs import Knob, KnobList
from kfuzz.space.signature import Signature
from kfuzz.space.tensor_spec import TensorSpec
from kfuzz.targets import sophgo_setup
from kfuzz.targets.frameworks import FRAMEWORKS


def show(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A kernel, family, target or defect.")
    ] = None,
) -> None:
    """List the kernels, the targets and the known vendor defects."""
    wanted = name and name.lower()
    families = {kernel_name.partition(".")[0] for kernel_name in KERNELS}
    targets = [*catalogue.BUILT_IN, *catalogue.USER_TARGETS]
    if not wanted:
        _section(
            "Kernels, by family (for details of any name below, run `kfuzz list NAME`)", _families()
        )
        _section("Targets", _targets())
        _section("Vendor defects, by device", _defects_by_device())
        catalogue.check_none_is_broken()
    elif wanted in catalogue.BROKEN_TARGETS:
        raise UsageError(catalogue.BROKEN_TARGETS[wanted].problem)
    elif wanted in KERNELS:
        _kernel(KERNELS[wanted])
    elif wanted in catalogue.DEFECTS:
        _section(wanted, _defect(catalogue.DEFECTS[wanted]))
    elif wanted in families or wanted in targets:  # a target may be named after its family
        family = (kernel for kernel in KERNELS.values() if kernel.name.startswith(f"{wanted}."))
        _section("Kernels", ((kernel.name, kernel.summary) for kernel in family))
        if wanted in targets:
            _target(wanted)
    else:
        raise unknown("name", wanted, [*KERNELS, *families, *targets, *catalogue.DEFECTS])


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
            textwrap.fill(
                f"  {name:<{indent - 2}}{text}",
                WIDTH,
                subsequent_indent=" " * indent,
                break_on_hyphens=False,
            )
            for name, text in rows
        )
        say("\n".join([title, *lines, ""]))


def _families() -> Iterator[tuple[str, str]]:
    families: dict[str, list[str]] = {}
    for name in KERNELS:
        families.setdefault(name.partition(".")[0], []).append(name)
    for family, names in families.items():
        yield family, " ".join(names)


def _targets() -> Iterator[tuple[str, str]]:
    for name, own in catalogue.USER_TARGETS.items():
        yield name, f"your own, in {own.language}: {', '.join(own.kernels)}"
    models: dict[str, list[str]] = {}
    for name, model in catalogue.MODELS.items():
        models.setdefault(model.kernels[0].partition(".")[0], []).append(name)
    for family, names in models.items():
        yield f"{family} models", " ".join(names)
    yield "simulators", f"{' '.join(catalogue.SIMULATORS)} (see `kfuzz setup sophgo`)"
    yield "frameworks", f"{' '.join(FRAMEWORKS)} (for nn.*; each a pip extra)"
    yield "others", "reference (what each kernel means), or your own Python module:function"


def _devices_with(defect: KnownIssue) -> list[str]:
    models = catalogue.MODELS.items()
    return [name for name, model in models if any(d.name == defect.name for d in model.catalogue)]


def _defects_by_device() -> Iterator[tuple[str, str]]:
    """Yield a label for each group of devices, and the names of the defects that they share."""
    groups: dict[str, list[str]] = {}
    for defect in catalogue.DEFECTS.values():
        devices = _devices_with(defect)
        family = catalogue.MODELS[devices[0]].kernels[0].partition(".")[0]
        models = catalogue.MODELS.items()
        all_of_family = [name for name, m in models if m.kernels[0].startswith(f"{family}.")]
        label = f"every {family}" if devices == all_of_family else " ".join(devices)
        groups.setdefault(label, []).append(defect.name)
    for label, names in groups.items():
        yield label, " ".join(names)


def _defect(defect: KnownIssue) -> Iterator[tuple[str, str]]:
    yield "devices", ", ".join(_devices_with(defect))
    yield "trigger", defect.strikes
    yield "effect", defect.reason
    yield "repair", defect.repair
    yield "origin", defect.origin
    yield "certainty", defect.certainty


def _rule(rule: Rule) -> tuple[str, str]:
    """Return a rule's name and condition. The name is blank if it only repeats the condition."""
    return ("" if rule.name == rule.condition else rule.name), rule.condition


def _input(spec: TensorSpec) -> str:
    text = f"{spec.written_shape} of {spec.dtype if spec.dtype.names else spec.dtype.value({})}"
    if spec.when:
        text += "; optional" if spec.when.name else f"; only where {spec.when}"
    if spec.domain:
        text += f"; {spec.domain.describe(None)}"
    if spec.transposed:
        text += f"; its last two axes swapped where {spec.transposed}"
    return text


def _list(knob_list: KnobList, signature: Signature) -> str:
    lengths = signature.knobs[knob_list.length].values
    names = ", ".join(knob_list.items[:2])
    order = ", counted from its end" if knob_list.from_end else ""
    return f"a list of {lengths[0]} to {lengths[-1]} integers: {names} and so on{order}"


def _values(knob: Knob) -> str:
    span = knob.values
    text = f"{span[0]}..{span[-1]}" if isinstance(span, range) else ", ".join(map(str, span))
    if isinstance(knob.default, float) and len(span) > MAX_LISTED:
        text = f"any number; {len(span)} from {min(span):.3g} to {max(span):.3g} are drawn"
    where = "".join(
        f"; only where {condition}" for condition in (knob.when, knob.stored) if condition
    )
    possible = [(condition, value) for condition, value in knob.other_defaults if condition.names]
    others = "".join(f", or {value} where {condition}" for condition, value in possible)
    return f"{text}; default {knob.default}{others}{where}"


def _kernel(kernel: Kernel) -> None:
    signature = kernel.signature
    say(f"{kernel.name}: {kernel.summary}\n")
    _section("Inputs", ((name, _input(spec)) for name, spec in signature.inputs.items()))
    outputs = {name: _input(spec) for name, spec in signature.outputs.items()}
    outputs |= dict.fromkeys(signature.mutated, "the input, updated in place")
    _section("Outputs", outputs.items())
    params = [(name, _values(knob)) for name, knob in signature.params.items()]
    params += [
        (name, _list(knob_list, signature)) for name, knob_list in signature.list_params.items()
    ]
    _section("Parameters", params)
    shapes = (knob_list for knob_list in signature.lists.values() if not knob_list.is_parameter)
    _section(
        "Parts of shapes", ((knob_list.name, _list(knob_list, signature)) for knob_list in shapes)
    )
    others = [(n, _values(k)) for n, k in signature.knobs.items() if n not in signature.params]
    last_items = {f"{name}_last": f"{name}[-1]" for name in signature.lists}
    others += [(name, last_items.get(name, fact.text)) for name, fact in signature.facts.items()]
    _section("Other names, for conditions and for C adapters", others)
    _section(
        "Settings of a target",
        ((n, spelled(v).lower()) for n, v in kernel.settings.items()),
    )
    extras = ((name, extra.text) for name, extra in signature.extras.items())
    _section("Extras, drawn only for a target that lists them in extras or names them", extras)
    _section("Rules", map(_rule, signature.rules))
    if chips := [n for n in catalogue.MODELS if kernel.name in catalogue.standard_kernels_of(n)]:
        say(f"For a chip's rules, set the key limits to one of {', '.join(chips)}.")


def _target(name: str) -> None:
    model = catalogue.model_of(name)
    for kernel in catalogue.kernels_of(name):
        limits = catalogue.limits_of(name, KERNELS[kernel])
        _section(f"Limits of {kernel}", map(_rule, limits.rules))
        if not limits.rules:
            say(f"{name} runs {kernel}, with no limits of its own.\n")
    for kernel in catalogue.standard_kernels_of(name):
        limits, settings = catalogue.built_in_limits(name, KERNELS[kernel], {})
        rows = [*map(_rule, limits.rules), *((f"{n} =", text) for n, text in limits.facts.items())]
        rows.append(("settings", ", ".join(f"{n} = {json.dumps(v)}" for n, v in settings.items())))
        _section(f'Limits of {kernel}, for a target with limits = "{name}"', rows)
    _section("Vendor defects", ((d.name, d.reason) for d in (model.catalogue if model else ())))
