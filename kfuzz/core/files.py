"""Reading JSON from users, and writing files that are never seen half written."""

import gzip
import json
import os
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from kfuzz.core.errors import UsageError

T = TypeVar("T")

MAX_TEXT = 2**27  # characters in one line of cases, or in one whole document
MAX_TOML = 2**18


@contextmanager
def located(place: object) -> Iterator[None]:
    """Says where a UsageError came from."""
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise UsageError(f"{key[:80]}: is given twice")
        fields[key] = value
    return fields


def _parse(text: str) -> Any:
    if len(text) > MAX_TEXT:
        raise UsageError(f"is longer than the limit of {MAX_TEXT} characters")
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
    with located(path), _reading(), _open(path) as file:
        return _parse(file.read(MAX_TEXT + 1))


def read_toml(path: Path) -> dict[str, Any]:
    with located(path), _reading(), _open(path) as file:
        if len(text := file.read(MAX_TOML + 1)) > MAX_TOML:
            raise UsageError(f"is longer than the limit of {MAX_TOML} characters")
        try:
            return tomllib.loads(text)
        except RecursionError:
            raise UsageError("is nested too deeply") from None
        except ValueError as error:
            raise UsageError(f"is not valid TOML: {error}") from None


def read_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line of a JSON Lines file that is not blank, with its place."""
    with located(path), _reading():
        file = _open(path)
    with file:
        for number in count(1):
            place = f"{path}, line {number}"
            with located(place), _reading():
                line = file.readline(MAX_TEXT + 1)
                if not line:
                    return
                if line.isspace():
                    continue
                value = _parse(line.rstrip("\n"))
            yield place, value


def converted(value: Any, record: type[T], field: str = "") -> T:
    try:
        return msgspec.convert(value, record)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        where = (field + path.rstrip("`")).lstrip(".")
        raise UsageError(f"{where}: {problem[:200]}" if where else problem[:200]) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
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


def write_json(path: Path, record: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def check_format(document: Any, what: str, newest: int) -> None:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise UsageError(f"is not a {what}: it has no format number")
    if document["format"] < 1:
        raise UsageError(f"format: is {document['format']}, and formats count from 1")
    if document["format"] > newest:
        raise UsageError(
            f"has format {document['format']}, and this kfuzz reads up to {newest}. Upgrade kfuzz."
        )
