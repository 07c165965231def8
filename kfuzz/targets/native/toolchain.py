"""Runs the compiler and the linker, and asks them what goes into a build."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from kfuzz.core.errors import UsageError

# The assembler reads these files, so the preprocessor's output does not show what they hold.
_ASSEMBLER_INCLUDE = re.compile(r'\.(?:incbin|include)\b[\s\\"]*([^"\\\n]*)')
# Without these, a source that uses the macros would preprocess differently every time. clang 14
# lacks SOURCE_DATE_EPOCH.
_BLANK_TIME_MACROS = ('-D__DATE__=""', '-D__TIME__=""', '-D__TIMESTAMP__=""')


def tool(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="backslashreplace",
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def version(compiler: Sequence[str], root: Path) -> str:
    return tool([*compiler, "--version"], root).stdout.partition("\n")[0]


def preprocessed(command: Sequence[str], source: str, root: Path) -> str | None:
    """Return the preprocessed source, or None if preprocessing fails."""
    if source.endswith(".s"):  # plain assembly is not preprocessed
        with suppress(OSError):
            return (root / source).read_text(errors="backslashreplace")
        return None
    done = tool([*command, "-w", *_BLANK_TIME_MACROS, "-E", source], root)
    return None if done.returncode else done.stdout


def assembler_includes(text: str) -> list[str]:
    return _ASSEMBLER_INCLUDE.findall(text)


def plan(command: Sequence[str], source: str, root: Path) -> str:
    """Return a fingerprint of the tools and options that would compile the source.

    It includes the change time of each file that they name, such as the compiler proper, the
    assembler, a plugin or an ignore list.
    """
    # -pipe keeps temporary files, whose names differ every time, out of the answer.
    answer = tool([*command, "-###", "-pipe", "-c", source, "-o", os.devnull], root).stderr
    # Drop the temporary file in which gcc passes on -I options. `preprocessed` shows their effect.
    answer = re.sub(r'"?@\S*/cc\w{6}"?', "", answer)
    files = named_files([*command, *_words(answer)], root)
    programs = [command[0], *(line.split()[0] for line in answer.splitlines() if line.strip())]
    files += [root / found for found in map(shutil.which, programs) if found]
    # A compiler is too large to hash for every source. Unlike mtime, no tool sets ctime back.
    states = [(file, file.stat().st_ctime_ns) for file in files if file != root / source]
    return repr((answer, states))


def expanded(words: Iterable[str], root: Path, within: tuple[str, ...] = ()) -> list[str]:
    """Return the options, with each @file replaced by its contents."""
    result = []
    for word in words:
        if word.startswith("@") and word not in within and os.path.isfile(root / word[1:]):  # noqa: PTH113
            inner = _words(os.fsdecode(_read(root / word[1:])))
            result += expanded(inner, root, (*within, word))
        else:
            result.append(word)
    return result


def named_files(words: Iterable[str], root: Path) -> list[Path]:
    """Return the files named in options such as `lib.a`, `-Tboard.ld` or `-Wl,--script=a.ld`."""
    parts = (part for word in words for part in re.split(r"^-T|[=,@]", word))
    # Unlike Path.is_file, this does not raise on a word that is too long to be a file name.
    return [root / part for part in parts if os.path.isfile(root / part)]  # noqa: PTH113


def linked_files(dependency_file: Path, root: Path) -> list[Path]:
    """Return the files that the linker read, from the `name:` lines of its Make rules."""
    if not dependency_file.exists():
        return []
    names = re.findall(r"^(.+):$", os.fsdecode(_read(dependency_file)), re.MULTILINE)
    files = (root / re.sub(r"\\([ #])", r"\1", name) for name in names)
    return [file for file in files if file.is_file()]


def file_digest(file: Path) -> str:
    return hashlib.sha256(_read(file)).hexdigest()


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # an unmatched quote, which compilers accept
        return text.split()
