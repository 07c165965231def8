"""Builds a design with Verilator, as a shared library, and says how to start it."""

import os
import re
import shlex
import sys
from pathlib import Path

import filelock
import platformdirs

from kfuzz.core.errors import UsageError
from kfuzz.core.files import writing
from kfuzz.targets.native import toolchain
from kfuzz.targets.rtl import building
from kfuzz.targets.rtl.building import RUNTIME, Build, call, digest_of
from kfuzz.targets.rtl.messages import Port, Setup
from kfuzz.targets.rtl.settings import RtlSettings

HAS_X = False
_OPTIONS = (
    *("--cc", "--prefix", "Vtop", "--assert", "--trace", "--no-timing"),
    *("--x-assign", "unique", "--x-initial", "unique", "--timescale", "1ns/1ps"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
_COMPILE = ("-std=gnu++17", "-O1", "-w", "-fPIC", "-fvisibility=hidden", "-DVL_TIME_CONTEXT")
_LIBRARY = ("verilated", "verilated_threads", "verilated_vcd_c")
# An unpacked array is declared differently, so it does not match.
_PORT = re.compile(r"VL_(INOUT|IN|OUT)(?:8|16|64|W)?\(&(\w+),(-?\d+),(-?\d+)")


def version() -> str:
    building.require("verilator", "verilator")
    text = toolchain.version(["verilator"], Path()).strip()
    if re.match(r"Verilator [0-4]\.", text):
        raise UsageError(
            f"kfuzz needs Verilator 5, and this is {text}. To get it: "
            "conda install -c conda-forge verilator"
        )
    return text


def options(settings: RtlSettings) -> list[str]:
    """Return the Verilator options that come from the user's settings."""
    return [
        *("--top-module", settings.top),
        *(f"-I{folder}" for folder in settings.include),
        *(f"-D{define}" for define in settings.defines),
        *(f"-G{name}={value}" for name, value in settings.parameters.items()),
        *settings.flags,
    ]


def build(settings: RtlSettings, root: Path) -> Build:
    """Build the design as a shared library.

    Verilator runs every time, since only it knows which files the design reads. The slow step is
    the C++ compiler, which runs only if Verilator's output has changed.
    """
    tool_version = version()
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    building.require(compiler[0], "g++")
    sources = building.source_files(settings.sources, root)
    with building.work_folder(root) as relative:
        call(["verilator", *_OPTIONS, *options(settings), "--Mdir", str(relative), *sources], root)
        folder = root / relative
        written = sorted([*folder.glob("*.cpp"), *folder.glob("*.h")])
        members = _PORT.findall((folder / "Vtop.h").read_text())
        digest = digest_of(tool_version, [toolchain.file_digest(file) for file in written])
        compiled_by = compiler, toolchain.version(compiler, root), _COMPILE
        runtime = [toolchain.file_digest(RUNTIME / name) for name in ("assigned_x.h", "model.cpp")]
        key = digest_of(digest, compiled_by, runtime)
        model = folder.parent / f"model-{key[:16]}.so"
        if not model.exists():
            home = Path(call(["verilator", "--getenv", "VERILATOR_ROOT"], root)) / "include"
            command = [*compiler, *_COMPILE, f"-I{home}", f"-I{home / 'vltstd'}"]
            library = _library(command, digest_of(tool_version, compiled_by, home))
            _compile(command, folder, [member for _, member, _, _ in members], library)
            (folder / "model.so").replace(model)
        model.touch()
    ports = {
        _verilog_name(member): Port(direction == "IN", abs(int(high) - int(low)) + 1)
        for direction, member, high, low in members
    }
    return Build(model, digest, ports)


def command(setup: Setup, top: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that serves jobs, and its extra environment variables."""
    return [sys.executable, "-P", "-m", "kfuzz.targets.rtl.on_verilator"], {}


def _compile(command: list[str], folder: Path, members: list[str], library: Path) -> None:
    """Compile the model as one file, since parsing Verilator's headers dominates small designs.

    Verilator's own makefile is not used, as it refuses a folder with a space in its path.
    """
    lines = [f"#define KFUZZ_PORTS {', '.join(f'&top->{member}' for member in members)}"]
    lines += ['#include "assigned_x.h"']
    lines += [f'#include "{file.name}"' for file in sorted(folder.glob("*.cpp"))]
    (folder / "all.cc").write_text("\n".join([*lines, '#include "model.cpp"\n']))
    link = ["-shared", "-pthread", "-Wl,--no-undefined", "-o", "model.so"]
    call([*command, "-I.", f"-I{RUNTIME}", "all.cc", str(library), *link], folder)


def _library(command: list[str], key: str) -> Path:
    """Return Verilator's compiled run-time library, building it on first use.

    It takes longer to compile than a small design and is the same for every project, so it is kept
    in the user's cache.
    """
    folder = platformdirs.user_cache_path("kfuzz") / "verilator"
    library = folder / f"{key[:16]}.o"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            if not library.exists():
                includes = "".join(f'#include "{name}.cpp"\n' for name in _LIBRARY)
                (folder / "library.cc").write_text(includes)
                call([*command, "-c", "library.cc", "-o", "new.o"], folder)
                (folder / "new.o").replace(library)
    return library


def _verilog_name(member: str) -> str:
    """Undo Verilator's name mangling: a prefix on C++ keywords, and hex for special characters."""
    name = member.removeprefix("__SYM__")
    return re.sub(r"__0([0-9A-Fa-f]{2})", lambda code: chr(int(code[1], 16)), name)
