"""Fetch Sophgo's simulator out of the vendor's own wheel, and find it again."""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs

from kfuzz.core.errors import UsageError

VERSION = "1.30.2"
REQUIREMENT = f"tpu-mlir=={VERSION}"
RUNTIME = "libcviruntime.so"
# The structures in sophgo_abi.py were measured on exactly these builds.
SHA256 = {
    "libcvicmodel.so": "7725407af2fabc71134dec4f1ff1b897e8f1b92aaf5bbc702326da3afef36566",
    "libcvikernel.so": "1b775c141d731dead245baae0650e9f1897e8a6e3c064d0be16a3cb6638fb98c",
    RUNTIME: "35e519bd94a245a6c9d9ac1ace3805af6868fa3cbff6db685655b0b49f3977e9",
}


def folder() -> Path:
    """Return the libraries' folder: under KFUZZ_CACHE if that is set, else in the user's cache."""
    cache = os.environ.get("KFUZZ_CACHE") or platformdirs.user_cache_dir("kfuzz")
    return Path(cache).expanduser().absolute() / f"sophgo-{VERSION}"


def locate() -> Path:
    """Return the installed libraries' folder, or raise a UsageError that says how to get them."""
    _check_platform()
    home = folder()
    if not all((home / name).is_file() for name in SHA256):
        raise UsageError(
            f"Sophgo's simulator is not installed in {home}. "
            "Run `kfuzz setup sophgo`, which downloads 312 MB and keeps 3 MB."
        )
    return home


def install() -> Path:
    """Download the libraries unless they are there and intact, and return their folder."""
    _check_platform()
    home = folder()
    try:
        if all(_is_intact(home / name) for name in SHA256):
            return home
        home.mkdir(parents=True, exist_ok=True)
        # The download goes beside the destination, so that each library can be renamed into place.
        # An interrupted or concurrent install can then leave a library missing, but never
        # truncated.
        with tempfile.TemporaryDirectory(prefix="download-", dir=home.parent) as temporary:
            scratch = Path(temporary)
            _extract(_download(scratch), scratch)
            for name in SHA256:
                (scratch / name).replace(home / name)
    except OSError as error:
        raise UsageError(
            f"cannot install Sophgo's simulator in {home}: {error}. "
            "Set KFUZZ_CACHE to a writable folder with 320 MB free."
        ) from None
    return home


def _check_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise UsageError(
            f"Sophgo's simulator runs only on x86-64 Linux, and this is {machine} {system}. "
            "Use the built-in model instead, for example --target cv183x."
        )


def _is_intact(library: Path) -> bool:
    if not library.is_file():
        return False
    return hashlib.sha256(library.read_bytes()).hexdigest() == SHA256[library.name]


def _download(scratch: Path) -> Path:
    command = [sys.executable, "-m", "pip", "download", REQUIREMENT, "--dest", str(scratch)]
    # The wheel asks for Python 3.10, but none of its Python is used.
    command += ["--no-deps", "--python-version", "3.10", "--only-binary=:all:"]
    command += ["--no-cache-dir", "--disable-pip-version-check"]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    wheel = next(scratch.glob("*.whl"), None)
    if pip.returncode == 0 and wheel:
        return wheel
    error_lines = pip.stderr.strip().splitlines()
    reason = error_lines[-1] if error_lines else "it gave no reason"
    if "No module named pip" in reason:
        advice = f"Install pip with `{sys.executable} -m ensurepip`"
    else:
        advice = "Check the network and pip's configuration"
    raise UsageError(f"pip could not download {REQUIREMENT}: {reason}\n{advice}, then try again.")


def _extract(wheel: Path, scratch: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for name in SHA256:
                (scratch / name).write_bytes(archive.read(f"tpu_mlir/lib/{name}"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise UsageError(f"cannot read {wheel.name}: {error}. Nothing was installed.") from None
    for name in SHA256:
        if not _is_intact(scratch / name):
            raise UsageError(
                f"{name} in {wheel.name} has the wrong SHA-256, so nothing was installed. "
                "Check which package index pip is using."
            )
