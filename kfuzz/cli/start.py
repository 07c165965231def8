"""`kfuzz init` and `kfuzz build`"""

import os
import shutil
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from kfuzz.cli.common import say
from kfuzz.cli.starter import starter
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import writing
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue, config_file
from kfuzz.project.patterns import NEWEST_EDITION, kernels_matching
from kfuzz.targets.native.build import RUNTIME, program


def init(
    kernels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KERNEL]...", help="Names or patterns. Default: nn.conv2d."),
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
    if example and (kernels or board or language != "c"):
        raise UsageError("--example has its own kernel and language, so give it alone")
    if example:
        files, advice = _example(example.lower()), "It has a fault to find."
    else:
        matches = (kernels_matching(text, NEWEST_EDITION) for text in kernels or ["nn.conv2d"])
        chosen = [kernel_named(name) for name in dict.fromkeys(chain.from_iterable(matches))]
        files = starter(chosen, language.lower(), board and board.lower())
        first = next(iter(files))
        advice = f"Call your kernel in {first}, and say in kfuzz.toml what it supports."
        if len(chosen) > 1:
            place = first if first.endswith(".py") else f"its own file, such as {first}"
            advice = f"Call each kernel in {place}, and say in kfuzz.toml what it supports."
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
