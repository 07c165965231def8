"""Compiles a user's sources with the runner. An object is reused until its inputs change."""

import glob
import hashlib
import os
import re
import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock

from kfuzz.core.errors import UsageError
from kfuzz.core.files import writing
from kfuzz.targets.native import cvikernel, sanitizers, toolchain

RUNTIME = Path(__file__).parent / "runtime"
CACHE = ".kfuzz"
CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".C")
SUFFIXES = (".c", ".s", ".S", *CXX_SUFFIXES)
# A run that is still going may need its program again, after an edit has built a newer one.
KEPT_SECONDS = 24 * 3600
_LIBRARY = re.compile(r"\.(a|o|so(\.\d+)*)$")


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
    bare_metal: bool = False  # the sources include their own port of the runner
    chip: str | None = None  # the sources are a driver for this chip, and run on its simulator
    # Applied only to the user's sources, in the instrumented build.
    tracing_flags: tuple[str, ...] = ()

    @property
    def sanitizer_flags(self) -> list[str]:
        if not self.sanitize:
            return []
        # -fno-sanitize-recover would disable suppressions, so halt_on_error is used instead.
        return [f"-fsanitize={','.join(self.sanitize)}"]

    @property
    def sanitizers(self) -> set[str]:
        """The enabled sanitizers: those in `sanitize`, as modified by `flags`."""
        return sanitizers.enabled(toolchain.expanded(self.compile_flags, self.root))

    @property
    def define_flags(self) -> list[str]:
        ours = [f'KFUZZ_CHIP="{self.chip}"'] if self.chip else []
        return [f"-D{define}" for define in (*ours, *self.defines)]

    @property
    def compile_flags(self) -> list[str]:
        includes = [f"-I{path}" for path in self.include]
        # -O1 keeps stack traces complete. The user's flags come last, so they can override it.
        return ["-O1", "-g", *self.sanitizer_flags, *includes, *self.define_flags, *self.flags]

    def described(self) -> dict[str, str]:
        version = toolchain.version(self.compiler, self.root)
        fields = {
            "compiler": f"{shlex.join(self.compiler)} ({version})",
            "flags": shlex.join([*self.compile_flags, *self.cxx_flags]),
            "link": shlex.join(self.link),
        }
        return {name: value for name, value in fields.items() if value}


class Program(NamedTuple):
    path: Path
    digest: str  # of the build's inputs; the same wherever the project is checked out
    objects: tuple[Path, ...] = ()
    libraries: tuple[str, ...] = ()  # the names of the prebuilt files that the user links


class _Object(NamedTuple):
    path: Path
    digest: str


_shared: ContextVar[dict[BuildSettings, Program]] = ContextVar("programs")


@contextmanager
def sharing_programs() -> Iterator[None]:
    """Within this context, build each program at most once, however many kernels it serves."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def program(build_settings: BuildSettings) -> Program:
    """Return the program, recompiling any source whose inputs have changed."""
    shared = _shared.get({})
    if build_settings not in shared:
        shared[build_settings] = _build(build_settings)
    return shared[build_settings]


def _build(build_settings: BuildSettings) -> Program:
    if "memory" in build_settings.sanitizers:
        raise UsageError(
            f"targets.{build_settings.name}.sanitize: kfuzz cannot use MemorySanitizer, which "
            "needs every library to be built with it. Leave out memory: kfuzz finds reads of "
            "memory that was never set by running each case with two poisons"
        )
    sources = _sources(build_settings)
    simulator = cvikernel.link_flags() if build_settings.chip else []
    folder = build_settings.root / CACHE  # one for all targets, which often share a library
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        with filelock.FileLock(folder / "lock"):
            jobs = [
                *_runtime_jobs(build_settings),
                *((_command(build_settings, source), source) for source in sources),
            ]
            with ThreadPoolExecutor(os.cpu_count()) as threads:
                objects = list(
                    threads.map(lambda job: _compile(build_settings, folder, *job), jobs)
                )
            has_cxx = any(source.endswith(CXX_SUFFIXES) for source in sources)
            linker = build_settings.cxx if has_cxx else build_settings.compiler
            return _link(build_settings, linker, objects, simulator, folder)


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
    last = build_settings.tracing_flags
    if source.endswith(CXX_SUFFIXES):
        c_only = re.compile(r"-std=(c|gnu)\d\w")
        flags = [flag for flag in flags if not c_only.fullmatch(flag)]
        return [*build_settings.cxx, *flags, *build_settings.cxx_flags, *last]
    return [*build_settings.compiler, *flags, *last]


def _runtime_jobs(build_settings: BuildSettings) -> list[tuple[list[str], str]]:
    """Return the command and source for each file of the runtime.

    The runtime gets no sanitizers, which would slow it and report its reads of the guards.
    """
    names = ["core", "runner"]
    defaults = []
    if not build_settings.bare_metal:
        names.append("posix")
        defaults = ["-DKFUZZ_MALLOC", "-DKFUZZ_CHUNK=65536", "-DKFUZZ_STACK_POISON=32768"]
        if "address" in build_settings.sanitizers:
            defaults.append("-DKFUZZ_ASAN")
        else:
            # Without the sanitizer only the guards can catch a write, so they are wide.
            defaults.append("-DKFUZZ_GUARD=4096")
    if build_settings.tracing_flags:
        names.append("trace")
        # Its results are not checked, so it needs no wide guards and no poisoned stack.
        defaults = ["-DKFUZZ_MALLOC", "-DKFUZZ_CHUNK=65536", "-DKFUZZ_TRACE"]
    if build_settings.chip:
        names += cvikernel.RUNTIME_NAMES
        defaults.append("-DKFUZZ_DEVICE")
    # Of two definitions of a macro the last counts, so the user's follow ours.
    command = [
        *build_settings.compiler,
        *defaults,
        *build_settings.define_flags,
        *build_settings.flags,
    ]
    command += ["-O2", "-g", "-w"]
    if build_settings.sanitizers:
        command.append("-fno-sanitize=all")
    return [(command, str(RUNTIME / f"kfuzz_{name}.c")) for name in names]


def _compile(
    build_settings: BuildSettings, folder: Path, command: list[str], source: str
) -> _Object:
    root = build_settings.root
    built = folder / f"{_digest(command, source)[:16]}.o"
    stamp = built.with_suffix(".stamp")

    def inputs() -> tuple[str | None, str]:
        return toolchain.preprocessed(command, source, root), toolchain.plan(command, source, root)

    text, plan = inputs()
    included = toolchain.assembler_includes(text or "")
    if not (built.exists() and stamp.exists() and stamp.read_text() == _digest(text, plan)):
        stamp.unlink(missing_ok=True)
        _call(build_settings, [*command, "-c", source, "-o", str(built)], source)
        # An object is not kept if its inputs are unknown, or were edited while it was compiled.
        if text is not None and not included and inputs() == (text, plan):
            stamp.write_text(_digest(text, plan))
    places = [root, *(root / directory for directory in build_settings.include)]
    files = [file for place in places for file in toolchain.named_files(included, place)]
    # Line markers hold the paths of headers, and a comment shifts them.
    code = re.sub(r'^(# \d+ ".*|[ \t]*)\n', "", text or "", flags=re.MULTILINE)
    options = toolchain.expanded(command, root)
    portable = [_portable(part, root) for part in (*options, code)]
    return _Object(built, _digest(portable, [toolchain.file_digest(file) for file in files]))


def _link(
    build_settings: BuildSettings,
    linker: tuple[str, ...],
    objects: list[_Object],
    simulator: list[str],
    folder: Path,
) -> Program:
    """Link the program. This is never cached: only the linker knows which file `-l` names now."""
    root = build_settings.root
    fresh, dependency_file = folder / "linking", folder / "linking.d"
    command = [*linker, *_link_flags(build_settings, objects), *simulator, "-o", str(fresh)]
    dependency_file.unlink(missing_ok=True)
    if toolchain.tool([*command, f"-Wl,--dependency-file={CACHE}/linking.d"], root).returncode:
        _call(build_settings, command, "the program")  # binutils before 2.35 lack that option
    for old in folder.glob("runner-*"):
        if old.stat().st_mtime < time.time() - KEPT_SECONDS:
            old.unlink()
    path = fresh.replace(folder / f"runner-{toolchain.file_digest(fresh)[:12]}")
    options = toolchain.expanded([*build_settings.flags, *build_settings.link], root)
    read = toolchain.linked_files(dependency_file, root)
    files = _own_files(read, options, root)
    digest = _digest(
        [toolchain.version(tool, root) for tool in (build_settings.compiler, linker)],
        [obj.digest for obj in objects],
        [_portable(option, root) for option in options],
        sorted({toolchain.file_digest(file) for file in files}),
    )
    libraries = sorted({file.name for file in files if _LIBRARY.search(file.name)})
    return Program(path, digest, tuple(obj.path for obj in objects), tuple(libraries))


def _link_flags(build_settings: BuildSettings, objects: list[_Object]) -> list[str]:
    flags = build_settings.sanitizer_flags
    if "address" in build_settings.sanitizers and not build_settings.bare_metal:
        # Where vm.mmap_rnd_bits is 32, one start in four puts a position-independent program where
        # older AddressSanitizers keep their heap (google/sanitizers issue 1614).
        flags.append("-no-pie")
    flags += [*build_settings.flags, *(str(obj.path) for obj in objects), *build_settings.link]
    # An rpath lets the program find each shared library in the folder that it was linked from.
    shared = [flag for flag in build_settings.link if re.search(r"^[^-].*\.so(\.\d+)*$", flag)]
    flags += [
        f"-Wl,-rpath,{(build_settings.root / library).resolve().parent}" for library in shared
    ]
    if not build_settings.bare_metal:
        # This drops functions that the adapter never calls, so the link succeeds even if they
        # refer to parts of a library that are not among the sources.
        flags.append("-Wl,--gc-sections")
    return [*flags, "-lm"]


def _own_files(read: list[Path], options: list[str], root: Path) -> list[Path]:
    """Return the files read by the linker that are in the project or named in the options.

    The rest belong to the system. They are left out so that updating one machine's C library does
    not make its digest differ from other machines'.
    """
    named = toolchain.named_files(options, root)
    if not read:  # the linker is too old to say
        return named
    names = {option.removeprefix("-l") for option in options if option.startswith("-l")}
    names -= {"c", "m", "dl", "rt", "pthread", "stdc++"}
    wanted = {f"lib{name}" for name in names} | {name.removeprefix(":") for name in names}
    wanted |= {file.name for file in named}
    return [
        file
        for file in read
        if not file.is_relative_to(root / CACHE)
        and (file.is_relative_to(root) or file.stem in wanted or file.name in wanted)
    ]


def _portable(text: str, root: Path) -> str:
    """Remove the paths of kfuzz's installation and of the project's checkout from the text."""
    text = text.replace(str(RUNTIME), "{runtime}")
    return re.sub(rf'(^|^-\w+|["=,]){re.escape(str(root))}(?=[/"]|$)', r"\1.", text)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _call(build_settings: BuildSettings, command: list[str], what: str) -> None:
    done = toolchain.tool(command, build_settings.root)
    if done.returncode:
        printed = (done.stdout + done.stderr).rstrip()
        if build_settings.chip:
            printed += cvikernel.header_advice(printed)
        raise UsageError(f"cannot build {what} for the target {build_settings.name}:\n{printed}")
