"""The files of a new project, made from the common templates in starters/ and each kernel's."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from kfuzz.core.choices import spelled
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError, unknown
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.nn.window.knobs import AXES
from kfuzz.operators.parts import TEMPLATE_FOLDER, parts_of
from kfuzz.project import config_file
from kfuzz.space.knobs import Role
from kfuzz.space.signature import Signature

STARTERS = Path(__file__).with_name("starters")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([STARTERS, TEMPLATE_FOLDER]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
SUFFIXES = {"c": "c", "c++": "cc", "cpp": "cc", "python": "py"}
BOARDS = {"qemu-m55": ("port.c", "cortex_m55.c", "cortex_m55.ld")}

# What a kernel is likely to work on in blocks: the first of these that are axes of its inputs.
TILED_AXES = (("m", "k", "n"), ("q_length", "kv_length", "head_size"), ("channels", "filters"))
EXAMPLE_TILE = 16


def starter(kernels: Sequence[Kernel], language: str, board: str | None) -> dict[str, bytes]:
    """Return the project's files by name. Those that should call the user's kernels come first."""
    if language not in SUFFIXES:
        raise unknown("language", language, SUFFIXES)
    if board and board not in BOARDS:
        raise unknown("board", board, BOARDS)
    if board and language == "python":
        raise UsageError("--board applies only to C and C++")
    suffix, abouts = SUFFIXES[language], [about_kernel(kernel) for kernel in kernels]
    adapter = f"adapter.{suffix}"
    values: dict[str, Any] = {
        "suffix": suffix,
        "board": board,
        "kernels": abouts,
    }
    files = {}
    if len(kernels) == 1:
        values |= abouts[0] | {"function": "kfuzz_run", "file": adapter}
        files[adapter] = rendered("adapter.py" if suffix == "py" else abouts[0]["template"], values)
    elif suffix == "py":
        files[adapter] = rendered("library.py", values)
    else:
        for about in abouts:
            file = f"{about['kernel'].replace('.', '_')}.{suffix}"
            files[file] = rendered(about["template"], values | about | {"file": file})
        files[adapter] = rendered("library.c", values)
    values["adapters"] = list(files)
    files[config_file.NAME] = rendered("library.toml" if kernels[1:] else "kfuzz.toml", values)
    files["test_kernel.py"] = rendered("test_kernel.py", values)
    return files | {name: (STARTERS / name).read_bytes() for name in BOARDS.get(board or "", ())}


def rendered(template: str, values: Mapping[str, Any]) -> bytes:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values).encode()


def about_kernel(kernel: Kernel) -> dict[str, Any]:
    """Return the values that the templates need, for the kernel's default dtype."""
    signature = kernel.signature
    stand_in = parts_of(kernel.name).c
    present = {name: True for name in signature.knobs if name.startswith("has_")}
    plain = signature.completed(present)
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
    channels = ("channels",) if "channels" in signature.names else ()
    tiled = next(filter(signature.axes.issuperset, TILED_AXES), channels)
    weight = signature.inputs.get("weight")
    return {
        "kernel": kernel.name,
        "template": stand_in.template if stand_in else "adapter.c",
        "function": f"run_{kernel.name.replace('.', '_')}",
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
        "parameters": [
            k.name for k in knobs if isinstance(k.default, int) and k.role is Role.PARAM
        ],
        "output_type": DTYPES[plain.get("y_dtype") or next(iter(dtypes.values()))].c_type,
        "lists": list(signature.list_params.values()),
        "floats": [knob.name for knob in knobs if isinstance(knob.default, float)],
        "types": {name: DTYPES[dtype].c_type for name, dtype in dtypes.items()},
    }


def _example_supports(signature: Signature, tiled: Sequence[str]) -> str:
    if "stride_h" in signature.names:
        return "stride_h <= 2"
    return f"{tiled[-1]} <= 256" if tiled else "footprint <= 20000"
