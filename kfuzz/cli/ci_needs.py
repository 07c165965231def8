"""What a CI job must install and run to fuzz a project, going by the project's files."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kfuzz.core.files import read_toml
from kfuzz.project import config_file

# Each table goes by a key of the configuration, and a word in that key's value.
_PIP_PACKAGES = {
    ("arrays", "jax"): "jax",
    ("arrays", "torch"): "torch",
    ("simulator", "cocotb"): "cocotb",
}
_APT_PACKAGES = {
    ("simulator", "verilator"): "verilator",
    ("simulator", "cocotb"): "iverilog",
    ("compiler", "arm-none-eabi"): "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    ("compiler", "clang"): "clang libclang-rt-dev llvm",
    ("command", "qemu-system-arm"): "qemu-system-arm",
}
_SOPHGO_HEADERS = ("cvikernel", "cviruntime")
_NO_TARGETS = (
    "This project has no target and no fuzz_test yet, so the workflow fuzzes only kfuzz's own "
    "device models. It will fuzz the targets that you declare in kfuzz.toml."
)


class Needs(NamedTuple):
    python: list[str]  # shell lines that install what the project imports
    tools: list[str]  # shell lines that install what its targets need to run
    uses_pytest: bool  # whether its only targets are those of its fuzz tests
    advice: str


def needs_of(project: Path, config: Path | None, new_files: Mapping[str, bytes]) -> Needs:
    """Return a project's needs. If there are `new_files`, they hold its configuration."""
    entries = list(_entries(_document(config, new_files)))

    def wanted(table: Mapping[tuple[str, str], str]) -> str:
        return " ".join(
            packages
            for (key, word), packages in table.items()
            if any(key == name and word in value for name, value in entries)
        )

    has_targets = any(name in ("kernels", "plugins") for name, _ in entries)
    tests = "" if has_targets else "".join(_fuzz_tests(project))
    python, tools = [], []
    if packages := wanted(_PIP_PACKAGES):
        python.append(f"pip install {packages}")
    if (project / "requirements.txt").is_file():
        python.append("pip install --requirement requirements.txt")
    if _is_package(project):
        python.append("pip install --editable .")
    python.append("# Install anything else that your kernels need here.")
    if packages := wanted(_APT_PACKAGES):
        tools += ["apt-get update", f"apt-get install --yes --no-install-recommends {packages}"]
    if "sophgo-" in tests or any(name == "chip" for name, _ in entries):
        tools.append("kfuzz setup sophgo")
    for name in _SOPHGO_HEADERS:
        # The starter names these folders. Unless they are committed, a checkout lacks the headers.
        if any(key == "include" and f"'{name}/include'" in value for key, value in entries):
            clone = f"git clone --depth 1 https://github.com/sophgo/{name}"
            tools.append(f"test -d {name}/include || {clone}")
    return Needs(python, tools, bool(tests), "" if has_targets or tests else _NO_TARGETS)


def _document(config: Path | None, new_files: Mapping[str, bytes]) -> Any:
    if new_files:
        return tomllib.loads(new_files[config_file.NAME].decode())
    if config is None:
        return {}
    document = read_toml(config)
    return document if config.name == config_file.NAME else document.get("tool", {}).get("kfuzz")


def _entries(table: Any) -> Iterator[tuple[str, str]]:
    """Yield each key of a TOML table and of the tables in it, with its value, in lower case."""
    for key, value in table.items() if isinstance(table, dict) else ():
        if isinstance(value, dict):
            yield from _entries(value)
        else:
            yield key.lower(), str(value).lower()


def _fuzz_tests(project: Path) -> Iterator[str]:
    """Yield the text of each test file that has a `fuzz_test`, in lower case."""
    for folder, subfolders, names in os.walk(project):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        subfolders[:] = [n for n in subfolders if not (is_environment or n.startswith("."))]
        for file in map(Path(folder).joinpath, names):
            is_test = file.match("test_*.py") or file.match("*_test.py")
            if is_test and os.access(file, os.R_OK) and b"fuzz_test" in (text := file.read_bytes()):
                yield text.decode(errors="replace").lower()


def _is_package(project: Path) -> bool:
    pyproject = project / "pyproject.toml"
    is_built = pyproject.is_file() and "build-system" in read_toml(pyproject)
    return is_built or (project / "setup.py").is_file()
