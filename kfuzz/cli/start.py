"""The `kfuzz init` and `kfuzz build` commands."""

import os
import shutil
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from kfuzz.cli.ci_workflow import nightly_workflow
from kfuzz.cli.common import say
from kfuzz.cli.cvikernel_starter import DEFAULT_KERNEL, cvikernel_starter
from kfuzz.cli.rtl_starter import rtl_starter
from kfuzz.cli.starter import starter
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import writing
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.parts import parts_of
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue, config_file
from kfuzz.project.patterns import kernels_matching
from kfuzz.targets.native.build import RUNTIME, program


def init(
    kernels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KERNEL]...", help="Names or patterns. Default: nn.conv2d."),
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="c|c++|python", help="Default: c.")
    ] = None,
    board: Annotated[
        str | None, typer.Option(metavar="qemu-m55", help="Run on a bare Cortex-M55, under qemu.")
    ] = None,
    chip: Annotated[
        str | None,
        typer.Option(
            metavar="cv183x|cv182x|cv181x|cv180x",
            help="Test a cvikernel driver for this chip, on Sophgo's simulator.",
        ),
    ] = None,
    sim: Annotated[
        str | None,
        typer.Option(metavar="verilator|cocotb", help="Test a Verilog design in this simulator."),
    ] = None,
    interface: Annotated[
        str | None,
        typer.Option(
            metavar="stream|memory-mapped",
            help="With --sim: valid/ready streams, which is the default, or an AXI4-Lite bus.",
        ),
    ] = None,
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Copy a finished example instead: cv18xx, depthwise, python, pallas, rtl or "
            "operator.",
        ),
    ] = None,
    ci: Annotated[
        str | None,
        typer.Option(
            metavar="github|gitlab",
            help="Write a nightly workflow. Given alone, this writes no adapter.",
        ),
    ] = None,
) -> None:
    """Write an adapter, kfuzz.toml and a test into this folder."""
    is_only_ci = ci is not None and not (kernels or language or board or chip or sim or example)
    language = (language or "c").lower()
    if example and (kernels or board or chip or sim or interface or language != "c"):
        raise UsageError("--example has its own kernel and language, so give it alone")
    if interface and not sim:
        raise UsageError("--interface is for a Verilog design, so it needs --sim")
    if sim and (board or language != "c"):
        raise UsageError(
            "--sim is for a Verilog design, so it cannot be used with --board or --language"
        )
    if chip is not None and (board or sim):
        raise UsageError("--chip runs on Sophgo's simulator, so leave out --board and --sim")
    files: dict[str, bytes]
    if is_only_ci:
        files, advice = {}, ""
    elif example:
        files, advice = _example(example.lower()), "It has a bug to find."
    elif chip is not None:
        kernel = _only_kernel(kernels or [DEFAULT_KERNEL], "--chip")
        files, advice = cvikernel_starter(kernel, chip.lower(), language)
    elif sim:
        kernel = _only_kernel(kernels, "--sim")
        files, advice = _rtl_project(kernel, sim.lower(), (interface or "stream").lower())
    else:
        chosen = _chosen(kernels)
        files = starter(chosen, language, board and board.lower())
        first = next(iter(files))
        advice = f"Call your kernel in {first}, and say in kfuzz.toml what it supports."
        if len(chosen) > 1:
            place = first if first.endswith(".py") else f"its own file, such as {first}"
            advice = f"Call each kernel in {place}, and say in kfuzz.toml what it supports."
    workflow, ci_advice = ({}, "") if ci is None else nightly_workflow(ci.lower(), files)
    _write_new(files | workflow)
    then = "Then: kfuzz run, or pytest -n auto" if files else ""
    say("\n".join(filter(None, [f"Wrote {', '.join(files | workflow)}.", advice, ci_advice, then])))


def _write_new(files: dict[str, bytes]) -> None:
    """Write all of the files, or none if any of them is already there."""
    found = config_file.find(Path.cwd()) if config_file.NAME in files else None
    shadowed = [found.name] if found and found.parent == Path.cwd() else []
    if taken := sorted({*shadowed, *filter(os.path.lexists, files)}):
        raise UsageError(f"{', '.join(taken)}: already here, so nothing was written")
    for folder in dict.fromkeys(Path(name).parent for name in files):
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with writing(Path(name)):
            Path(name).write_bytes(content)


def _chosen(patterns: list[str] | None) -> list[Kernel]:
    matches = (kernels_matching(text) for text in patterns or ["nn.conv2d"])
    return [kernel_named(name) for name in dict.fromkeys(chain.from_iterable(matches))]


def _only_kernel(patterns: list[str] | None, option: str) -> Kernel:
    kernels = _chosen(patterns)
    if len(kernels) > 1:
        raise UsageError(f"{option} takes one kernel, but {len(kernels)} were given")
    return kernels[0]


def _rtl_project(kernel: Kernel, simulator: str, interface: str) -> tuple[dict[str, bytes], str]:
    """Return an RTL project's files, and advice on what to do with them."""
    files = rtl_starter(kernel, simulator, interface)
    advice = "Put your design into top.sv, drive it in testbench.py, and say in kfuzz.toml what it "
    advice += "supports."
    if not parts_of(kernel.name).rtl:
        advice += f"\n{kernel.name} has no stand-in, so until then every case is refused."
    return files, advice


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
    if not target:
        catalogue.check_none_is_broken()
    elif target.lower() in catalogue.BROKEN_TARGETS:
        raise UsageError(catalogue.BROKEN_TARGETS[target.lower()].problem)
    buildable = {
        name: each.build_settings
        for name, each in catalogue.USER_TARGETS.items()
        if each.build_settings
    }
    if target and target.lower() not in buildable:
        raise unknown("target with sources", target, buildable)
    chosen = [buildable[target.lower()]] if target else list(buildable.values())
    if not chosen and any(each.language == "RTL" for each in catalogue.USER_TARGETS.values()):
        raise UsageError("only C targets need this command. `kfuzz run` builds RTL designs.")
    if not chosen:
        raise UsageError("no target in kfuzz.toml has sources. `kfuzz init` writes one.")
    if out and len(chosen) > 1:
        raise UsageError(f"--out is for one target. Name one of {', '.join(buildable)}.")
    for settings in chosen:
        built = program(settings).path
        with writing(out or built):
            say(f"Built {shutil.copy(built, out) if out else os.path.relpath(built)}")
    return None
