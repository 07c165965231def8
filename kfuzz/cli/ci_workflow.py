"""The nightly workflow that `kfuzz init --ci` writes, for GitHub Actions or GitLab CI."""

import json
import os
import re
import shlex
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

import jinja2

from kfuzz.cli.ci_needs import needs_of
from kfuzz.cli.ci_source import kfuzz_source
from kfuzz.cli.starter import STARTERS
from kfuzz.core.errors import UsageError, unknown
from kfuzz.project import config_file

SHARDS = 4
# Jinja's usual braces would clash with GitHub's own.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STARTERS / "ci"),
    block_start_string="<%",
    block_end_string="%>",
    variable_start_string="<<",
    variable_end_string=">>",
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_FIRST_NIGHT = {
    "github": "On the first night, the job `corpus` fails once, as it starts an empty corpus.",
    "gitlab": "Add a pipeline schedule. For its first night only, set its variable NEW_CORPUS to "
    "yes.",
}
_RUN = (
    'kfuzz run --seed "$SEED" --shard "$SHARD/$SHARDS" --time "$FUZZ_TIME"',
    '--corpus kfuzz-corpus --out "kfuzz-shards/$SHARD"',
)
_PYTEST = (
    'pytest -n auto -k kfuzz-part --kfuzz-seed="$SEED" --kfuzz-time="$FUZZ_TIME"',
    '--kfuzz-corpus=kfuzz-corpus --kfuzz-out="kfuzz-shards/$SHARD"',
)


def nightly_workflow(service: str, new_files: Mapping[str, bytes]) -> tuple[dict[str, bytes], str]:
    """Return the workflow's files by their paths from the working folder, and advice on them.

    `new_files` are those of a project that is about to be written into the working folder.
    """
    if service not in _FIRST_NIGHT:
        raise unknown("CI service", service, _FIRST_NIGHT)
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    config = here / config_file.NAME if new_files else config_file.find(here)
    if config and root and not config.is_relative_to(root):  # CI will not have that file
        config = None
    project = config.parent if config else here
    root = root or project
    folder = _checked_folder(project.relative_to(root).as_posix())
    prefix, suffix = ("", "") if project == root else (f"{folder}/", f"-{_slug(folder)}")
    needs = needs_of(project, config, new_files)
    source = kfuzz_source(project, root)
    text = _TEMPLATES.get_template(f"{service}.yml.jinja").render(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        prefix=prefix,
        suffix=suffix,
        shell_folder=shlex.quote(f"./{prefix}"),
        here=lambda name: json.dumps((Path(folder) / name).as_posix(), ensure_ascii=False),
        has_submodules=(root / ".gitmodules").is_file(),
        install=[*source.commands, *needs.python],
        tools=needs.tools,
        fuzz=_PYTEST if needs.uses_pytest else _RUN,
        shards=[1] if needs.uses_pytest else list(range(1, SHARDS + 1)),  # pytest has no shards
    )
    path = _workflow_path(service, root, suffix)
    advice = [source.advice, needs.advice]
    if path.parent.name == ".gitlab":
        advice.append(f"Add `include: {path.relative_to(root)}` to your .gitlab-ci.yml.")
    files = {path: text.encode(), **source.files}
    return (
        {os.path.relpath(file): content for file, content in files.items()},
        "\n".join(filter(None, [*advice, _FIRST_NIGHT[service]])),
    )


def _checked_folder(folder: str) -> str:
    """Return the project's folder, unless a workflow would read part of its name as syntax.

    Both services expand variables and patterns in paths, and neither has a way to quote them all.
    """
    if odd := re.search(r"[^\w .,+=@/-]|^ ", folder):
        raise UsageError(
            f"a workflow cannot name the folder {folder!r}, which has the character {odd[0]!r}. "
            "Rename the folder."
        )
    return folder


def _slug(folder: str) -> str:
    """Return a name for the folder that suits a job, a branch and a package."""
    words = re.findall(r"[a-z0-9]+", folder.lower())
    return "-".join(words if folder.isascii() and words else [f"{zlib.crc32(folder.encode()):x}"])


def _workflow_path(service: str, root: Path, suffix: str) -> Path:
    if service == "github":
        return root / ".github/workflows" / f"kfuzz-nightly{suffix}.yml"
    # GitLab reads one file. If the user has one for other jobs, it must include ours.
    main = root / ".gitlab-ci.yml"
    is_for_others = main.is_file() and f"\n.kfuzz{suffix}:".encode() not in main.read_bytes()
    return root / ".gitlab" / f"kfuzz-nightly{suffix}.yml" if is_for_others else main
