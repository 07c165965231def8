"""The shell commands that a report offers for a finding.

They are meant to be run from the working directory of the original run.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kfuzz.core.finding import REASON_PLACEHOLDER, Finding, finish_command, path_argument
from kfuzz.core.printable import printable
from kfuzz.operators.registry import KERNELS
from kfuzz.output.trigger_text import is_provisional, lacks_trigger
from kfuzz.space.knobs import Role

ANY_CASE = "work >= 0"  # `kfuzz accept` requires a condition, even if every case fails

PYTEST_OPTION = "--kfuzz-replay="


class Command(NamedTuple):
    label: str  # what it does, and what to edit first
    text: str


class FileArgument(NamedTuple):
    """The argument of a command that names a finding's file.

    The HTML report rewrites it if the run folder has moved.
    """

    word: str  # as the command spells it
    option: str  # the text before the path in that word
    within_run: str  # the file's path in the run folder


def file_argument(command: Command, finding: Finding) -> FileArgument | None:
    for word in _split(command.text):
        option = PYTEST_OPTION if word.startswith(PYTEST_OPTION) else ""
        within_run = "/".join(word.removeprefix(option).split("/")[-2:])
        if within_run in (f"findings/{finding.id}.json", f"fixed/{finding.id}.json"):
            return FileArgument(shlex.quote(word), option, within_run)
    return None


def offered(finding: Finding) -> list[Command]:
    commands = (replay(finding), _replay_repaired(finding), finish(finding), _accept(finding))
    return [command for command in commands if command]


def replay(finding: Finding) -> Command | None:
    if not finding.replay:
        return None
    return Command(f"Replay it{_target_hint(finding)}", _pasteable(finding.replay))


def finish(finding: Finding) -> Command | None:
    """Return the command that finishes shrinking a provisional finding.

    Returns None for any other finding, and for a target that only pytest can reach.
    """
    if not is_provisional(finding) or finding.fixed or _words(finding)[:2] != ["kfuzz", "replay"]:
        return None
    text = _pasteable(finish_command(finding.replay))
    return Command(f"Finish shrinking it{_target_hint(finding)}", text)


def _target_hint(finding: Finding) -> str:
    """Return a reminder to replace TARGET, if the replay command has that placeholder.

    It has one if `kfuzz check` was given the outputs of a target that kfuzz cannot run.
    """
    return ", with your target in place of TARGET" if _words(finding)[-1:] == ["TARGET"] else ""


def _replay_repaired(finding: Finding) -> Command | None:
    words = _words(finding)
    if not finding.is_vendors or words[:2] != ["kfuzz", "replay"] or "--target" in words:
        return None
    repairs = [word for name in finding.known for word in ("--fix", name)]
    return Command("Replay it with the defect fixed", _shell_join([*words, *repairs]))


def accept_without_trigger(finding: Finding) -> Command | None:
    """Return the accept command for a finding that has no trigger or does not repeat.

    The short reports print the command only then, because a reader could not guess it.
    """
    return _accept(finding) if lacks_trigger(finding) or not finding.repeats else None


def _accept(finding: Finding) -> Command | None:
    # Accepting a fixed finding would hide a regression.
    if finding.known or finding.fixed or finding.provisional:
        return None
    files = (word for word in _words(finding) if word.endswith(f"{finding.id}.json"))
    if (file := next(files, None)) is None:
        return None
    label = "Accept it, so that it no longer fails runs. Write your own reason"
    words = ["kfuzz", "accept", path_argument(file.removeprefix(PYTEST_OPTION))]
    if not finding.repeats:
        label += ". This covers only failures that do not repeat"
    elif finding.trigger is None:
        label += ". It has no trigger, so edit --where to say which cases it covers"
        words += ["--where", _cases_like(finding)]
    elif finding.trigger.is_empty:
        label += f". Its trigger has no condition, so this accepts every {finding.kind}"
        words += ["--where", ANY_CASE]
    return Command(label, _shell_join([*words, "--reason", REASON_PLACEHOLDER]))


def _cases_like(finding: Finding) -> str:
    """Return a narrow condition that the finding's case meets. A broad one could hide bugs."""
    kernel = KERNELS.get(finding.case.kernel)
    conditions, defaults = [], kernel.signature.defaults_at(finding.facts) if kernel else {}
    for name, knob in kernel.signature.knobs.items() if kernel else ():
        value = finding.facts.get(name, defaults[name])
        if value == defaults[name] or knob.role is Role.RECIPE:
            continue
        if isinstance(value, bool):
            conditions.append(name if value else f"not {name}")
        else:
            conditions.append(f"{name} == {value}")
    return " and ".join(conditions) or f"work == {finding.facts.get('work', 1)}"


def _words(finding: Finding) -> list[str]:
    return _split(finding.replay)


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # a corrupt file must not break the whole report
        return []


def _pasteable(command: str) -> str:
    """Return the command, requoted if it has unprintable characters."""
    if printable(command) != command:
        with suppress(ValueError):
            return _shell_join(shlex.split(command))
    return command


def _shell_join(words: Sequence[str]) -> str:
    return " ".join(map(_shell_quote, words))


def _shell_quote(word: str) -> str:
    """Quote a word for the shell, using $'...' if it has unprintable characters.

    Reports escape characters such as a tab, and a shell decodes escapes only inside $'...'.
    """
    if printable(word) == word:
        return shlex.quote(word)
    try:
        data = os.fsencode(word)
    except UnicodeEncodeError:  # no file can have this name
        return shlex.quote(word)
    plain = (chr(b) if bytes([b]).isalnum() or b in b" /._-=" else f"\\{b:03o}" for b in data)
    return f"$'{''.join(plain)}'"
