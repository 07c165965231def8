"""Writes a suite to disk atomically, and never overwrites anything but an earlier suite."""

import hashlib
import tempfile
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.files import (
    check_format,
    converted,
    error_context,
    files_under,
    read_document,
    write_atomically,
    write_json,
    writing,
)
from kfuzz.export.formats import Files
from kfuzz.export.suite import FORMAT, Manifest

MANIFEST = "manifest.json"


def manifest_path(suite: Path) -> Path:
    if suite.is_dir():
        return suite / MANIFEST
    return suite.with_name(f"{suite.name}.{MANIFEST}")


def read_manifest(path: Path) -> Manifest:
    document = read_document(path)
    with error_context(path):
        check_format(document, "suite's manifest", FORMAT)
        return converted(document, Manifest)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_free(path: Path, as_file: bool) -> None:
    """Raise UsageError if writing to `path` would replace anything but an unmodified export."""
    with writing(path):
        if path.exists() and not (path.is_file() if as_file else path.is_dir()):
            kind = "file" if as_file else "folder"
            raise UsageError(f"--out {path}: must be a {kind} for this format")
        if path.resolve() in (Path.cwd(), *Path.cwd().parents):
            raise UsageError(f"--out {path}: is the working folder. Name a new folder within it.")
        listing = manifest_path(path)
        try:
            ours = read_manifest(listing).files if listing.exists() else {}
        except UsageError as error:
            raise UsageError(f"--out {path}: will not replace {error}") from None
        if as_file:
            held = {path: ""} if path.exists() and path.stat().st_size else {}
        else:
            files = (child for child in files_under(path) if child != listing)
            held = {file: file.relative_to(path).as_posix() for file in files}
        for file, name in held.items():
            if not (name in ours and file.is_file() and _sha256(file.read_bytes()) == ours[name]):
                what = (
                    "has changed since it was exported"
                    if name in ours
                    else "is not part of a suite"
                )
                raise UsageError(
                    f"--out {path}: {file} {what}, and would be lost. Move it, or export elsewhere."
                )


def write_file(path: Path, manifest: Manifest, data: bytes) -> None:
    """Write a single-file suite, and its manifest beside it.

    If this is interrupted between the two files, their digests differ and `kfuzz check` reports it.
    """
    check_free(path, as_file=True)
    manifest.files = {"": _sha256(data)}  # no name, so that the user may rename it
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), data)
    write_json(manifest_path(path), manifest)


def write_folder(path: Path, manifest: Manifest, files: Files) -> None:
    place = path.resolve()
    with writing(path):
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".part", ".kfuzz-", place.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            for name, data in files:
                (new / name).parent.mkdir(parents=True, exist_ok=True)
                with (new / name).open("xb") as file:
                    file.write(data)
                manifest.files[name] = _sha256(data)
            write_json(new / MANIFEST, manifest)
            check_free(path, as_file=False)
            try:
                if place.exists():
                    place.rename(old)
                new.rename(place)
            finally:
                if old.exists() and not place.exists():
                    old.rename(place)
