"""Compiles a user's sources with the runner. An object is reused until its inputs change."""

import glob
import hashlib
import os
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import filelock

from kfuzz.core.errors import UsageError
from kfuzz.core.files import writing

RUNTIME = Path(__file__).parent / "runtime"
CACHE = ".kfuzz"
CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
SUFFIXES = (".c", ".s", ".S", *CXX_SUFFIXES)
# A run that is still going may need its program again, after an edit has built a newer one.
KEPT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class BuildSettings:
    name: str
    root: Path  # the configuration's folder, to which paths are relative
    sources: tuple[str, ...]  # patterns
    include: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    compiler: tuple[str, ...] = ("cc",)
    cxx: tuple[str, ...] = ("c++",)
    flags: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    link: tuple[str, ...] = ()  # flags and libraries
    sanitize: tuple[str, ...] = ("address", "undefined")
    bare_metal: bool = False  # the sources bring their own port

    @property
    def sanitizer_flags(self) -> list[str]:
        if not self.sanitize:
            return []
        return [f"-fsanitize={','.join(self.sanitize)}", "-fno-sanitize-recover=all"]

    @property
    def compile_flags(self) -> list[str]:
        includes = [f"-I{path}" for path in self.include]
        defines = [f"-D{define}" for define in self.defines]
        # -O1 keeps stack traces complete. The user's flags come last, so they can override it.
        return ["-O1", "-g", *self.sanitizer_flags, *includes, *defines, *self.flags]

    def described(self) -> dict[str, str]:
        fields = {
            "compiler": f"{shlex.join(self.compiler)} ({_version(self.compiler, self.root)})",
            "flags": shlex.join([*self.compile_flags, *self.cxx_flags]),
            "link": shlex.join(self.link),
        }
        return {name: value for name, value in fields.items() if value}


@cache
def program(build_settings: BuildSettings) -> Path:
    sources = _sources(build_settings)
    folder = build_settings.root / CACHE  # one for all targets, which often share a library
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        with filelock.FileLock(folder / "lock"):
            commands = [
                *_runtime_commands(build_settings),
                *(_command(build_settings, each) for each in sources),
            ]
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                objects = list(
                    threads.map(lambda each: _compiled(build_settings, each, folder), commands)
                )
            has_cxx = any(source.endswith(CXX_SUFFIXES) for source in sources)
            linker = build_settings.cxx if has_cxx else build_settings.compiler
            return _linked(build_settings, linker, objects, folder)


def _sources(build_settings: BuildSettings) -> list[str]:
    files: list[str] = []
    for pattern in build_settings.sources:
        # Unlike Path.glob, this takes absolute patterns too.
        found = glob.glob(pattern.removeprefix("!"), root_dir=build_settings.root, recursive=True)  # noqa: PTH207
        found = sorted(os.path.normpath(name) for name in found if name.endswith(SUFFIXES))
        if not found:
            key = f"targets.{build_settings.name}.sources"
            raise UsageError(
                f"{key}: {pattern!r} matches no C or C++ file in {build_settings.root}"
            )
        if pattern.startswith("!"):
            files = [name for name in files if name not in found]
        else:
            files += found
    unique = dict.fromkeys(files)
    # The compiler would take a name that starts with - or @ for an option.
    return [f"./{name}" if name.startswith(("-", "@")) else name for name in unique]


def _command(build_settings: BuildSettings, source: str) -> list[str]:
    flags = ["-ffunction-sections", *build_settings.compile_flags, f"-I{RUNTIME}"]
    if source.endswith(CXX_SUFFIXES):
        c_only = re.compile(r"-std=(c|gnu)\d\w")
        flags = [flag for flag in flags if not c_only.fullmatch(flag)]
        return [*build_settings.cxx, *flags, *build_settings.cxx_flags, "-c", source]
    return [*build_settings.compiler, *flags, "-c", source]


def _runtime_commands(build_settings: BuildSettings) -> list[list[str]]:
    """The runtime gets no sanitizers, which would slow it and report its reads of the guards."""
    names = ["core", "runner"]
    defines = [f"-D{define}" for define in build_settings.defines]
    if not build_settings.bare_metal:
        names.append("posix")
        defines += ["-DKFUZZ_MALLOC", "-DKFUZZ_CHUNK=65536", "-DKFUZZ_STACK_POISON=32768"]
        if "address" in build_settings.sanitize:
            defines.insert(0, "-DKFUZZ_ASAN")
        else:
            # Without the sanitizer only the guards can catch a write, so they are wide.
            defines.insert(0, "-DKFUZZ_GUARD=4096")
    flags = [*build_settings.flags, "-O2", "-g", "-w", *defines]
    return [
        [*build_settings.compiler, *flags, "-c", str(RUNTIME / f"kfuzz_{each}.c")] for each in names
    ]


def _compiled(build_settings: BuildSettings, command: list[str], folder: Path) -> Path:
    versions = _version(build_settings.compiler, build_settings.root)
    key = hashlib.sha256(repr((command, versions)).encode()).hexdigest()[:16]
    built = folder / f"{key}.o"
    depfile = folder / f"{key}.d"  # the Make rule in which the compiler lists the files it read
    stamp = folder / f"{key}.stamp"
    source = command[-1]

    def digest() -> str:
        """A hash of the source and its headers. Modification times could miss a change."""
        rule = depfile.read_text().replace("\\\n", " ") if depfile.exists() else ""
        names = re.findall(r"(?:\\.|\S)+", rule.partition(": ")[2])
        if not names:
            names = [source]
        files = (build_settings.root / re.sub(r"\\(.)", r"\1", name) for name in names)
        return hashlib.sha256(b"".join(map(_file_digest, files))).hexdigest()

    if not (built.exists() and stamp.exists() and stamp.read_text() == digest()):
        stamp.unlink(missing_ok=True)
        _call(build_settings, [*command, "-MD", "-MF", str(depfile), "-o", str(built)], source)
        stamp.write_text(digest())
    return built


@cache  # most sources share their headers
def _file_digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest()


def _linked(
    build_settings: BuildSettings, linker: tuple[str, ...], objects: list[Path], folder: Path
) -> Path:
    """Links on every run, since a library that `-l` names may have changed."""
    fresh = folder / "linking"
    # An rpath lets the program find each shared library in the folder that it was linked from.
    shared = [each for each in build_settings.link if re.search(r"^[^-].*\.so(\.\d+)*$", each)]
    paths = [f"-Wl,-rpath,{(build_settings.root / each).resolve().parent}" for each in shared]
    flags = [
        *build_settings.sanitizer_flags,
        *build_settings.flags,
        *map(str, objects),
        *build_settings.link,
        *paths,
    ]
    if not build_settings.bare_metal:
        # This drops functions that the adapter never calls, so the link succeeds even if they
        # refer to parts of a library that are not among the sources.
        flags.append("-Wl,--gc-sections")
    _call(build_settings, [*linker, *flags, "-lm", "-o", str(fresh)], "the program")
    for old in folder.glob("runner-*"):
        if old.stat().st_mtime < time.time() - KEPT_SECONDS:
            old.unlink()
    return fresh.replace(folder / f"runner-{hashlib.sha256(fresh.read_bytes()).hexdigest()[:12]}")


def _call(build_settings: BuildSettings, command: list[str], what: str) -> None:
    done = tool(command, build_settings.root)
    if done.returncode:
        raise UsageError(
            f"cannot build {what} for the target {build_settings.name}:\n{done.stdout.rstrip()}"
        )


def tool(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


@cache
def _version(compiler: tuple[str, ...], root: Path) -> str:
    return tool([*compiler, "--version"], root).stdout.partition("\n")[0]
