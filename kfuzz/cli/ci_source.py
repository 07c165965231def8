"""How a CI job installs kfuzz: from where this copy came, or from a wheel in the repository.

No workflow installs the name `kfuzz` from a package index, where it may be someone else's.
"""

import json
import os
import shlex
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

WHEELS = "vendor"  # the project's folder for a wheel of kfuzz
_WHEEL = "kfuzz-*.whl"


class Source(NamedTuple):
    commands: list[str]  # shell lines, for the project's folder
    files: dict[Path, bytes]  # to be written and committed
    advice: str


def kfuzz_source(project: Path, root: Path) -> Source:
    """Return how CI can install this kfuzz, for a project in the repository at `root`."""
    from_wheel = [f"pip install {WHEELS}/{_WHEEL}  # commit one wheel of kfuzz there"]
    if any((project / WHEELS).glob(_WHEEL)):
        return Source(from_wheel, {}, "")
    url = _origin()
    parts = urlsplit(url)
    # A URL with a user's name needs credentials that CI lacks, or holds some that must stay secret.
    if parts.scheme in ("https", "git+https") and "@" not in parts.netloc:
        return Source([f"pip install {shlex.quote(f'kfuzz @ {url}')}"], {}, "")
    local = Path(unquote(parts.path)) if parts.scheme == "file" else None
    if local and local.match(_WHEEL) and local.is_file():
        advice = f"Commit {WHEELS}/{local.name} too, since CI installs kfuzz from it."
        return Source(from_wheel, {project / WHEELS / local.name: local.read_bytes()}, advice)
    if local and local.is_dir() and local.is_relative_to(root):
        path = shlex.quote(f"./{os.path.relpath(local, project)}")
        return Source([f"pip install {path}"], {}, "")
    clone = str(local) if local and local.is_dir() else "/path/to/a/clone/of/kfuzz"
    build = ["pip", "wheel", "--no-deps", "--wheel-dir", os.path.relpath(project / WHEELS), clone]
    advice = f"CI installs kfuzz from a wheel. Build one, and commit it: {shlex.join(build)}"
    return Source(from_wheel, {}, advice)


def _origin() -> str:
    """Return the URL from which kfuzz was installed, as pip takes it, or "" if none is recorded."""
    # A clone's own egg-info may come first, and has no such record.
    records = (each.read_text("direct_url.json") for each in metadata.distributions(name="kfuzz"))
    record = json.loads(next(filter(None, records), "{}"))
    url: str = record.get("url", "")
    if checkout := record.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    return f"{url}#subdirectory={record['subdirectory']}" if "subdirectory" in record else url
