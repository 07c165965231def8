"""Builds a design with Icarus Verilog, and says how to start it under cocotb."""

import codecs
import importlib
import importlib.metadata
import re
import sys
from contextlib import suppress
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.targets.native import toolchain
from kfuzz.targets.rtl import building
from kfuzz.targets.rtl.building import RUNTIME, Build, call, digest_of
from kfuzz.targets.rtl.messages import Port, Setup
from kfuzz.targets.rtl.settings import RtlSettings

HAS_X = True
_INSTALL_COCOTB = "To install it: pip install 'cocotb>=2.0'"
_NOT_FOUND = re.compile(r".*(parameter \S+ not found|Include file .* not found).*")
_PORT = re.compile(r'\.port_info \d+ /(\w+) (\d+) "(.*)";')


def version() -> str:
    building.require("iverilog", "iverilog")
    try:
        cocotb = importlib.metadata.version("cocotb")
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(f"cocotb is not installed. {_INSTALL_COCOTB}") from None
    if cocotb.startswith(("0.", "1.")):
        raise UsageError(f"kfuzz needs cocotb 2, and this is {cocotb}. {_INSTALL_COCOTB}")
    icarus = toolchain.tool(["iverilog", "-V"], Path()).stdout.partition("\n")[0]
    return f"cocotb {cocotb} on {icarus.removesuffix(' ()')}"


def options(settings: RtlSettings) -> list[str]:
    """Return the iverilog options that come from the user's settings."""
    return [
        *("-s", settings.top),
        *(f"-I{folder}" for folder in settings.include),
        *(f"-D{define}" for define in settings.defines),
        *(f"-P{settings.top}.{name}={value}" for name, value in settings.parameters.items()),
        *settings.flags,
    ]


def build(settings: RtlSettings, root: Path) -> Build:
    """Compile the design. Nothing is cached, as checking a cache would take about as long."""
    tool_version = version()
    sources = building.source_files(settings.sources, root)
    waveform = str(RUNTIME / "waveform.v")
    with building.work_folder(root) as relative:
        ours = ["-g2012", "-s", "kfuzz_waveform", f"-DKFUZZ_TOP={settings.top}"]
        ours += ["-c", str(RUNTIME / "defaults.cf")]
        ours += [f"-M{relative / 'read'}", "-o", str(relative / "model")]
        try:
            printed = call(["iverilog", *ours, *options(settings), waveform, *sources], root)
        except UsageError as error:
            raise UsageError(f"{error}{_about_byte_order_marks(sources, root)}") from None
        # Icarus only warns about these, and would go on to test the wrong design.
        if mistake := _NOT_FOUND.search(printed):
            raise UsageError(f"iverilog cannot build the design:\n{mistake[0]}")
        folder = root / relative
        read = dict.fromkeys((folder / "read").read_text(errors="surrogateescape").splitlines())
        contents = [toolchain.file_digest(root / name) for name in read]
        digest = digest_of(tool_version, options(settings), contents)
        ports = _ports((folder / "model").read_text(errors="replace"), settings.top)
        model = (folder / "model").replace(folder.parent / f"model-{digest[:16]}.vvp")
    return Build(model, digest, ports)


def command(setup: Setup, top: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that serves jobs, and its extra environment variables."""
    config = importlib.import_module("cocotb_tools.config")
    libpython = importlib.import_module("find_libpython").find_libpython()
    if libpython is None:
        raise UsageError(
            "cocotb needs Python's shared library, and this Python has none. On Debian or Ubuntu: "
            "apt install libpython3-dev"
        )
    environment = {
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": "kfuzz.targets.rtl.on_cocotb",
        "COCOTB_RESULTS_FILE": str(setup.model.with_name("results.xml")),
        "COCOTB_RANDOM_SEED": "0",  # so that a testbench which uses `random` repeats
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_LOG_LEVEL": "WARNING",
        "GPI_LOG_LEVEL": "ERROR",
        "TOPLEVEL_LANG": "verilog",
        "PYGPI_PYTHON_BIN": sys.executable,
        "LIBPYTHON_LOC": libpython,
    }
    if hasattr(config, "pygpi_entry_point"):  # from cocotb 2.1
        environment["GPI_USERS"] = f"{libpython};{config.pygpi_entry_point()}"
    # With -n, $stop ends the simulation instead of waiting for a command.
    words = ["vvp", "-n", "-m", str(config.lib_name_path("vpi", "icarus")), str(setup.model)]
    words.append(f"+kfuzz_waveform={setup.waveform}" if setup.waveform else "-none")
    return words, environment


def _about_byte_order_marks(sources: list[str], root: Path) -> str:
    """Return a hint if a source has a byte order mark, as Icarus may silently skip that file."""
    for name in sources:
        with suppress(OSError):
            if (root / name).read_bytes().startswith(codecs.BOM_UTF8):
                return f"\n{name} begins with a byte order mark. Save it as plain UTF-8."
    return ""


def _ports(model: str, top: str) -> dict[str, Port]:
    """Parse the top module's ports, which follow the one scope that has no parent."""
    name = re.escape(top)
    scope = re.search(rf'\.scope module, "{name}" "{name}" \d+ \d+;\n((?:[ \t].*\n)*)', model)
    found = _PORT.findall(scope[1] if scope else "")
    return {port: Port(direction == "INPUT", int(width)) for direction, width, port in found}
