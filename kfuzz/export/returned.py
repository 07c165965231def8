"""Reads the outputs that a board or a simulator sent back for a suite."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kfuzz.core.case import Array, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import converted, entries, error_context, read_lines
from kfuzz.core.tensors import BULKY, TensorRecord, decode
from kfuzz.export.formats import npz
from kfuzz.export.suite import Suite

BINARY, TEXT = (".bin", ".raw"), (".hex", ".mem")
_COMMENT = re.compile(r"//[^\r\n]*|/\*.*?(?:\*/|(?P<unclosed>\Z))", re.DOTALL)
_KNOWN = str.maketrans("123456789abcdefxz", "0" * 15 + "ff")
_ZEROED = str.maketrans("xz", "00")


@dataclass
class Returned:
    outcomes: dict[str, Tensors | Refusal | Fault] = field(default_factory=dict)  # by case
    problems: list[str] = field(default_factory=list)  # files or lines that could not be checked


def read(path: Path, suite: Suite, width: int) -> Returned:
    """Read the outputs from a folder, an .npz archive or a JSON Lines file.

    `width` is the number of bits in a word of a hex file.
    """
    if path.is_dir():
        return _from_folder(path, suite, width)
    if path.suffix.lower() == ".npz":
        return _from_archive(path, suite)
    if path.suffix.lower() in (*BINARY, *TEXT, ".npy"):
        raise UsageError(f"{path}: is one output. Give the folder that holds them all.")
    return _from_lines(path, suite)


def _from_lines(path: Path, suite: Suite) -> Returned:
    """Read JSON Lines as `kfuzz eval` prints them. Lines with a "name" may come in any order."""
    names, lines = [name for name, _ in suite], list(read_lines(path))
    returned = Returned()
    for index, (place, line) in enumerate(lines):
        with error_context(place):
            outcome = _outcome(line)
        if "name" not in line and len(lines) != len(names):
            raise UsageError(
                f"{path}: the suite has {len(names)} cases, but this has {len(lines)}, and a line "
                'without a "name" is matched to its case only by its position'
            )
        name = line["name"] if "name" in line else names[index]
        if name not in names:
            returned.problems.append(f"{place}: the suite has no case {str(name)[:80]!r}")
        elif name in returned.outcomes:
            returned.problems.append(f"{place}: {name} is there twice")
        else:
            returned.outcomes[name] = outcome
    return returned


def _outcome(line: Any) -> Tensors | Refusal | Fault:
    if isinstance(line, dict) and "not_run" in line:
        reason = converted(line["not_run"], str, "not_run")
        hint = "; raise KFUZZ_SUITE_SCRATCH" if reason.startswith("no room") else ""
        raise UsageError(f"the suite could not run this case: {reason[:200]}{hint}")
    if not isinstance(line, dict) or len(line.keys() & {"outputs", "refused", "fault"}) != 1:
        raise UsageError('must be a JSON object with one of "outputs", "refused" and "fault"')
    if "refused" in line:
        return Refusal(converted(line["refused"], str, "refused"))
    if "fault" in line:
        reason = converted(line["fault"], str, "fault")
        return Fault(reason, site=re.sub(r"(?<!\w)-?\d\w*", "N", reason)[:80])
    tensors = {}
    for key, suffix in (("outputs", ""), ("scale", ".scale")):
        for name, record in converted(line.get(key, {}), dict[str, TensorRecord], key).items():
            # Expanding a few of these would fill memory.
            if record.hex is None and math.prod(record.shape) > BULKY:
                raise UsageError(f"{key}.{name}: needs hex, the bytes that came back")
            tensors[name + suffix] = decode(record, f"{key}.{name}")
    return tensors


def _expected_by_file(suite: Suite) -> dict[str, tuple[str, str, Array]]:
    """Map each output's file name, without its suffix, to its case, name and expected value."""
    return {
        # FAT file systems may change names to upper case.
        f"{case}.{name}".lower(): (case, name, want.value)
        for case, entry in suite
        for name, want in entry.expected.items()
    }


def _from_archive(path: Path, suite: Suite) -> Returned:
    wanted, parts, problems = _expected_by_file(suite), {}, []
    for key, array in npz.arrays_in(path).items():
        if found := wanted.pop(key.replace("/", ".").lower(), None):
            parts[found[:2]] = _restore_dtype(array, found[2])
        else:
            problems.append(f"{path}: {key[:80]} is not an output of the suite")
    return _group_by_case(suite, dict(parts), problems)


def _restore_dtype(array: Array, like: Array) -> Array:
    """Return the array as little-endian, reinterpreted as `like`'s dtype if it holds raw bits.

    NumPy files store a type such as bfloat16 as unsigned integers or as a void type.
    """
    array = array.astype(array.dtype.newbyteorder("<"))
    may_be_bits = array.itemsize == like.itemsize and array.dtype.kind in "uV"
    return array.view(like.dtype) if may_be_bits and not dtype_of(like).in_numpy else array


def _from_folder(path: Path, suite: Suite, width: int) -> Returned:
    wanted, problems = _expected_by_file(suite), []
    parts: dict[tuple[str, str], Array | Fault] = {}
    for file in _visible_files(path):
        inner = file.relative_to(path)
        found = wanted.get(".".join((*inner.parts[:-1], inner.stem)).lower())
        if found is None or file.suffix.lower() not in (*BINARY, *TEXT, ".npy"):
            problems.append(f"{file}: is not named for an output of the suite")
        elif found[:2] in parts:
            problems.append(f"{file}: is a second file for {found[1]} of {found[0]}")
        else:
            try:
                parts[found[:2]] = _from_file(file, suite, found[1], found[2], width // 8)
            except UsageError as error:
                problems.append(str(error))
    return _group_by_case(suite, parts, problems)


def _visible_files(folder: Path) -> Iterator[Path]:
    for child in entries(folder):
        if child.name.startswith("."):
            continue
        if not child.is_dir():
            yield child
        elif not child.is_symlink():
            yield from _visible_files(child)


def _group_by_case(
    suite: Suite, parts: dict[tuple[str, str], Array | Fault], problems: list[str]
) -> Returned:
    """Group the outputs by case, leaving out any case that lacks one."""
    returned = Returned(problems=problems)
    for case, entry in suite:
        got = {name: parts[case, name] for name in entry.expected if (case, name) in parts}
        arrays = {name: part for name, part in got.items() if not isinstance(part, Fault)}
        if len(got) == len(entry.expected):
            returned.outcomes[case] = next(
                (e for e in got.values() if isinstance(e, Fault)), arrays
            )
    return returned


def _from_file(file: Path, suite: Suite, name: str, like: Array, size: int) -> Array | Fault:
    with npz.loading(file):
        if not file.is_file():
            raise UsageError(f"{file}: is not a plain file")
        if file.suffix.lower() == ".npy":
            with file.open("rb") as opened:
                return _restore_dtype(npz.read_array(opened), like)
        data = file.read_bytes()
    needed = f"{like.dtype} {list(like.shape)} takes"
    unknown = bytes(like.nbytes)
    with error_context(file):
        if file.suffix.lower() in TEXT:
            words = _words(data.decode("utf-8-sig", "replace"), size)
            if len(words) != (count := -(-like.nbytes // size)):
                raise UsageError(
                    f"has {len(words)} words, but {needed} {count} of {8 * size} bits; see --width"
                )
            digits = "".join(reversed(words))
            data, unknown = (
                bytes.fromhex(digits.translate(table))[::-1][: like.nbytes]
                for table in (_ZEROED, _KNOWN)
            )
        elif len(data) != like.nbytes:
            raise UsageError(f"has {len(data)} bytes, but {needed} {like.nbytes}")
    if any(unknown):
        mask = suite.buffers.restored(name, np.frombuffer(unknown, f"u{like.itemsize}"), like.shape)
        first = np.argwhere(mask)[0].tolist()
        reason = f"{np.count_nonzero(mask)} of {mask.size} elements of {name} have x or z bits"
        return Fault(f"{reason}, first {name}{first}", "undefined", name)
    return suite.buffers.restored(name, np.frombuffer(data, like.dtype), like.shape)


def _words(text: str, size: int) -> list[str]:
    """Parse `$readmemh` text into words in address order, each padded to `size` bytes."""
    words: dict[int, str] = {}
    address, length = 0, 2 * size
    for place, token in _tokens(text):
        digits = token.lower().replace("_", "")
        if re.fullmatch(r"@[0-9a-f]{1,16}", digits):
            address = int(digits[1:], 16)
            continue
        if re.fullmatch(r"0x[0-9a-f]+", digits) and len(digits) != length:  # as printf writes it
            digits = digits[2:]
        if not re.fullmatch(r"[0-9a-fxz]+", digits):
            raise UsageError(f"{place}: {token[:40]!r} is not a word in hex")
        if len(digits) > length:
            raise UsageError(f"{place}: {token[:40]} is wider than {8 * size} bits; see --width")
        if address in words:
            raise UsageError(f"{place}: is a second word for the address {address:x}")
        words[address] = digits.rjust(length, digits[0] if digits[0] in "xz" else "0")
        address += 1
    # A word may omit leading zeros, but a short word at the very end may be a truncated file.
    if words and len(digits) < length and text.endswith(token):
        raise UsageError(f"{place}: ends in the middle of a word")
    if words and max(words) - min(words) >= len(words):
        gap = next(at + 1 for at in sorted(words) if at + 1 not in words)
        raise UsageError(f"has no word at the address {gap:x}")
    return [words[at] for at in sorted(words)]


def _blank_comment(comment: re.Match[str]) -> str:
    """Replace a comment with white space, keeping its line breaks.

    An unclosed comment is kept, so that it is later reported as invalid hex.
    """
    return comment[0] if comment["unclosed"] is not None else " " + "\n" * comment[0].count("\n")


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    plain = _COMMENT.sub(_blank_comment, text)
    for number, line in enumerate(plain.splitlines(), 1):
        yield from ((f"line {number}", token) for token in line.split())
