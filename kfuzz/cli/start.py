"""`kfuzz init` and `kfuzz build`"""

import json
import os
import shutil
from collections.abc import Sequence
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jinja2
import typer

from kfuzz.cli.common import say
from kfuzz.core.choices import spelled
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import writing
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.nn.common import AXES
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue, config_file
from kfuzz.project.patterns import NEWEST_EDITION
from kfuzz.space.knobs import Role
from kfuzz.space.signature import Signature
from kfuzz.targets.native.build import RUNTIME, program

STARTERS = Path(__file__).with_name("starters")
SUFFIXES = {"c": "c", "c++": "cc", "cpp": "cc", "python": "py"}
BOARDS = {"qemu-m55": ("port.c", "cortex_m55.c", "cortex_m55.ld")}

# What a kernel is likely to work on in blocks: the first of these that are axes of its inputs.
TILED_AXES = (("m", "k", "n"), ("q_length", "kv_length", "head_size"), ("channels", "filters"))
EXAMPLE_TILE = 16


class StandIn(NamedTuple):
    """A plain loop that holds the place of the user's kernel."""

    template: str  # NAME.c.jinja
    supports: list[str]  # the cases that the loop takes


_FLOAT32 = "dtype == float32"
_INT8, _ALL_INT8 = "dtype == int8", "dtype == out_dtype == int8"
_NO_INSERTION = "ins_h == ins_w == ins_last_h == ins_last_w == 0"
STAND_INS = {
    **{f"nn.conv{n}d": StandIn("convolution", [_FLOAT32]) for n in AXES},
    "nn.conv_transpose2d": StandIn("convolution", [_FLOAT32]),
    **{f"nn.avg_pool{n}d": StandIn("avg_pool", [_FLOAT32, "not ceil_mode"]) for n in AXES},
    **{f"nn.max_pool{n}d": StandIn("max_pool", [_FLOAT32]) for n in AXES},
    "nn.matmul": StandIn("matmul", [_FLOAT32]),
    "nn.fully_connected": StandIn("fully_connected", [_FLOAT32]),
    "nn.attention": StandIn("attention", [_FLOAT32]),
    "cv18xx.depthwise": StandIn("cv18xx_sum", [_ALL_INT8, "has_weight", _NO_INSERTION]),
    "cv18xx.depthwise_same": StandIn("cv18xx_sum", [_ALL_INT8]),
    "cv18xx.depthwise_same_pad": StandIn("cv18xx_sum", [_ALL_INT8]),
    "cv18xx.avg_pool": StandIn("cv18xx_sum", [_INT8, _NO_INSERTION]),
    "cv18xx.max_pool": StandIn("cv18xx_max", [_INT8]),
}


def init(
    kernel: Annotated[
        str | None, typer.Argument(metavar="[KERNEL]", help="Default: nn.conv2d.")
    ] = None,
    language: Annotated[str, typer.Option(metavar="c|c++|python")] = "c",
    board: Annotated[
        str | None, typer.Option(metavar="qemu-m55", help="Run on a bare Cortex-M55, under qemu.")
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(metavar="depthwise|python|operator", help="Copy a finished example instead."),
    ] = None,
) -> None:
    """Write an adapter, kfuzz.toml and a test into this folder."""
    if example and (kernel or board or language != "c"):
        raise UsageError("--example has its own kernel and language, so give it alone")
    if example:
        files, advice = _example(example.lower()), "It has a fault to find."
    else:
        chosen = kernel_named(kernel or "nn.conv2d")
        files = _starter(chosen, language.lower(), board and board.lower())
        advice = f"Call your kernel in {next(iter(files))}, and say in kfuzz.toml what it supports."
    found = config_file.find(Path.cwd())
    shadowed = [found.name] if found and found.parent == Path.cwd() else []
    if taken := sorted({*shadowed, *filter(os.path.lexists, files)}):
        raise UsageError(f"{', '.join(taken)}: already here, so nothing was written")
    for name, content in files.items():
        with writing(Path(name)):
            Path(name).write_bytes(content)
    say(f"Wrote {', '.join(files)}.\n{advice}\nThen: kfuzz run, or pytest -n auto")


def _example(name: str) -> dict[str, bytes]:
    examples = {
        folder.name: folder
        for folder in resources.files("kfuzz.examples").iterdir()
        if (folder / config_file.NAME).is_file()
    }
    if name not in examples:
        raise unknown("example", name, examples)
    files = sorted(examples[name].iterdir(), key=lambda each: each.name)
    return {each.name: each.read_bytes() for each in files if each.is_file()}


def _starter(kernel: Kernel, language: str, board: str | None) -> dict[str, bytes]:
    if language not in SUFFIXES:
        raise unknown("language", language, SUFFIXES)
    if board and board not in BOARDS:
        raise unknown("board", board, BOARDS)
    if board and language == "python":
        raise UsageError("--board is for C and C++")
    suffix, templates = (
        SUFFIXES[language],
        jinja2.Environment(
            loader=jinja2.FileSystemLoader(STARTERS),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        ),
    )
    in_c = STAND_INS[kernel.name].template if kernel.name in STAND_INS else "adapter"
    names = {
        f"adapter.{suffix}": "adapter.py" if suffix == "py" else f"{in_c}.c",
        config_file.NAME: config_file.NAME,
        "test_kernel.py": "test_kernel.py",
    }
    values = _about(kernel) | {"suffix": suffix, "board": board}
    return {
        name: templates.get_template(f"{template}.jinja").render(values).encode()
        for name, template in names.items()
    } | {name: (STARTERS / name).read_bytes() for name in BOARDS.get(board or "", ())}


def _about(kernel: Kernel) -> dict[str, Any]:
    """What the templates need, for the kernel's plainest dtype."""
    signature = kernel.signature
    plain = signature.completed({name: True for name in signature.knobs if name.startswith("has_")})
    knobs = [
        knob
        for knob in signature.knobs.values()
        if knob.role in (Role.PARAM, Role.SHAPE) and not knob.name.startswith("has_")
        if knob.has_effect(plain) and knob.name not in signature.knobs_of_extras
    ]
    sizes = [
        name
        for name in ("channels", "filters", "out_d", "out_h", "out_w", "batch")
        if name in signature.facts
    ]
    dtypes = {
        name: each.dtype_at(plain) for name, each in signature.inputs.items() if each.present(plain)
    }
    typed = [f"dtype == {plain['dtype']}"] if "dtype" in signature.knobs else []
    stand_in = STAND_INS.get(kernel.name)
    channels = ("channels",) if "channels" in signature.names else ()
    tiled = next(filter(signature.axes.issuperset, TILED_AXES), channels)
    weight = signature.inputs.get("weight")
    return {
        "kernel": kernel.name,
        "signature": signature,
        "settings": kernel.settings,
        "axes": [axis for axis in AXES[3] if axis.size in signature.knobs],
        "spelled": partial(spelled, spell=json.dumps),
        "has_loop": stand_in is not None,
        "supports": stand_in.supports if stand_in else typed,
        "example_supports": _example_supports(signature, tiled),
        "tiles": [f"{axis} = {EXAMPLE_TILE}" for axis in tiled],
        "has_weight_layout": bool(signature.has_images and weight and weight.is_image),
        "integers": [knob.name for knob in knobs if isinstance(knob.default, int)] + sizes,
        "lists": list(signature.list_params.values()),
        "edition": NEWEST_EDITION,
        "floats": [knob.name for knob in knobs if isinstance(knob.default, float)],
        "types": {name: DTYPES[dtype].c_type for name, dtype in dtypes.items()},
    }


def _example_supports(signature: Signature, tiled: Sequence[str]) -> str:
    if "stride_h" in signature.names:
        return "stride_h <= 2"
    return f"{tiled[-1]} <= 256" if tiled else "footprint <= 20000"


def build(
    target: Annotated[str | None, typer.Argument(metavar="[TARGET]")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Copy the runner there, for a board.")
    ] = None,
    runtime: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Instead, copy the runner's sources for your own build."),
    ] = None,
) -> None:
    """Build a C target's runner, or all of them."""
    if runtime:
        with writing(runtime):
            shutil.copytree(RUNTIME, runtime, dirs_exist_ok=True, copy_function=shutil.copyfile)
        return say(f"The runner's sources are in {runtime}")
    buildable = {
        name: each.build_settings
        for name, each in catalogue.USER_TARGETS.items()
        if each.build_settings
    }
    if target and target.lower() not in buildable:
        raise unknown("target with sources", target, buildable)
    chosen = [buildable[target.lower()]] if target else list(buildable.values())
    if not chosen:
        raise UsageError("no target in kfuzz.toml has sources. `kfuzz init` writes one.")
    if out and len(chosen) > 1:
        raise UsageError(f"--out is for one target. Name one of {', '.join(buildable)}.")
    for settings in chosen:
        built = program(settings).path
        with writing(out or built):
            say(f"Built {shutil.copy(built, out) if out else os.path.relpath(built)}")
    return None
