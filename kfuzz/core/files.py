"""Reads JSON and TOML with clear errors, and writes files atomically."""

import gzip
import json
import os
import re
import tomllib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_JSON_CHARACTERS, MAX_TOML_CHARACTERS, MAX_TOML_KEY_PARTS

T = TypeVar("T")

_KEY_PART = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*)"""
_LONG_KEY = re.compile(f"{_KEY_PART}{{{MAX_TOML_KEY_PARTS}}}")


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Prefix the message of any UsageError with `place`, such as a file or a key."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise UsageError("is not UTF-8 text. Save it as UTF-8; name it .gz if gzipped") from None
    except (EOFError, zlib.error) as error:
        raise UsageError(f"is truncated or damaged: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot be read: {error.strerror or error}") from None


def _open(path: Path) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


def entries(folder: Path) -> list[Path]:
    """Return a folder's entries in sorted order, or an empty list if it is missing.

    Path.glob is not used, because it treats an unreadable folder as an empty one.
    """
    with error_context(folder), _reading():
        try:
            return sorted(folder.iterdir())
        except FileNotFoundError:
            return []


def json_files(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.name.endswith(".json")]


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files under a folder, at any depth. A symlink is yielded and not followed."""
    for path in entries(folder):
        if path.is_dir() and not path.is_symlink():
            yield from files_under(path)
        else:
            yield path


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise UsageError(f"{key[:80]}: is given twice")
        fields[key] = value
    return fields


def _parse(text: str) -> Any:
    if len(text) > MAX_JSON_CHARACTERS:
        raise UsageError(f"is longer than the limit of {MAX_JSON_CHARACTERS} characters")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        problem = error.msg.removesuffix(" at")
        raise UsageError(f"is not valid JSON: {problem} at {line}column {error.colno}") from None
    except RecursionError:
        raise UsageError("is nested too deeply") from None
    except ValueError:
        raise UsageError("holds a number with too many digits") from None


def read_document(path: Path) -> Any:
    """Parse a JSON file, which is gzipped if its name ends in .gz."""
    with error_context(path), _reading(), _open(path) as file:
        return _parse(file.read(MAX_JSON_CHARACTERS + 1))


def read_toml(path: Path) -> dict[str, Any]:
    with error_context(path), _reading(), _open(path) as file:
        if len(text := file.read(MAX_TOML_CHARACTERS + 1)) > MAX_TOML_CHARACTERS:
            raise UsageError(f"is longer than the limit of {MAX_TOML_CHARACTERS} characters")
        if _LONG_KEY.search(text):
            raise UsageError("is nested too deeply")
        try:
            return tomllib.loads(text)
        except RecursionError:
            raise UsageError("is nested too deeply") from None
        except ValueError as error:
            raise UsageError(f"is not valid TOML: {error}") from None


def read_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the location and the parsed value of each non-blank line of a JSON Lines file."""
    with error_context(path), _reading():
        file = _open(path)
    with file:
        for number in count(1):
            place = f"{path}, line {number}"
            with error_context(place), _reading():
                line = file.readline(MAX_JSON_CHARACTERS + 1)
                if not line:
                    return
                if line.isspace():
                    continue
                value = _parse(line.rstrip("\n"))
            yield place, value


def converted(value: Any, record: type[T], field: str = "") -> T:
    """Convert a parsed value to the type `record`. An error names its path, from `field`."""
    try:
        return msgspec.convert(value, record, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        where = (field + path.rstrip("`")).lstrip(".")
        raise UsageError(f"{where}: {problem[:200]}" if where else problem[:200]) from None
    except UnicodeError:
        raise UsageError(f"{field}: has a name that is not Unicode".lstrip(": ")) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into a UsageError that names `path`."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def write_atomically(path: Path, data: bytes) -> None:
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    with writing(path):
        try:
            scratch.write_bytes(data)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def encode_json(
    record: object, indent: int | None = None, enc_hook: Callable[[Any], Any] | None = None
) -> bytes:
    """Encode a record as JSON. Every string survives a round trip, even an invalid one."""
    try:
        data = msgspec.json.encode(record, enc_hook=enc_hook)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 holds lone surrogates. JSON has escapes for them, which
        # msgspec neither writes nor reads. NaN becomes null, as it does in msgspec.
        text = json.dumps(msgspec.to_builtins(record, enc_hook=enc_hook))
        return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent).encode()
    return msgspec.json.format(data, indent=indent) if indent else data


def decode_json(text: str, record: type[T]) -> T:
    return msgspec.convert(json.loads(text), record, str_keys=True)


def write_json(path: Path, record: object) -> None:
    write_atomically(path, encode_json(record, indent=1) + b"\n")


def check_format(document: Any, what: str, newest: int) -> None:
    """Check that a stored document has a format number from 1 to `newest`."""
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise UsageError(f"is not a {what}: it has no format number")
    if document["format"] < 1:
        raise UsageError(f"format: is {document['format']}, but must be at least 1")
    if document["format"] > newest:
        raise UsageError(
            f"has format {document['format']}, and this kfuzz reads up to {newest}. Upgrade kfuzz."
        )
