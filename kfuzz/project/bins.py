"""Checks and applies the configuration's `[[bins]]` and `[[waivers]]`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from difflib import get_close_matches

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.results import Cause, Obstacle, Tally
from kfuzz.core.target_names import is_python, plain_name
from kfuzz.engine.search.coverage import USERS, Coverage
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS
from kfuzz.project import catalogue
from kfuzz.project.entries import BinEntry, Config, WaiverEntry
from kfuzz.project.patterns import kernels_matching
from kfuzz.space.conditions import syntax_tree
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition, words_of


def users_bins(config: Config, target: str, space: Space) -> dict[str, str]:
    """Return the condition of each user's bin, by name. Skips those on facts the kernel lacks."""
    bins = {}
    for entry in config.bins:
        if _applies(entry, space.signature.name, target):
            with suppress(UsageError):  # `check_bins` has found that it suits another kernel
                bins[entry.name] = _condition(entry, space)
    return bins


def spelled_out(text: str, kernel: Kernel, users: Mapping[str, str]) -> str:
    """Return the condition of the bin named `text`, or `text` itself if it names no bin."""
    named = kernel.bins.named | dict(users)
    for name, condition in named.items():
        if _folded(name) == _folded(text):
            return condition
    if not set(text) & set("=<>&|") and get_close_matches(text.lower(), named, cutoff=0.8):
        try:
            syntax_tree(text)
        except UsageError:  # "invalid syntax" would not help with a name that is misspelt
            raise unknown("bin", text, named) from None
    return text


def waived(config: Config, kernel: str, target: str, bins: Mapping[str, str]) -> dict[str, str]:
    """Return the reason for each waived bin. `bins` maps each bin's name to its group."""
    reasons = {}
    for entry in config.waivers:
        if _applies(entry, kernel, target):
            names, groups = set(map(_folded, entry.bins)), set(map(_folded, entry.groups))
            for name, group in bins.items():
                if _folded(name) in names or _folded(group) in groups:
                    reasons[name] = entry.reason
    return reasons


def bring_up_to_date(tally: Tally, config: Config) -> None:
    """Apply the configuration's current bins and waivers to a stored tally."""
    kernel, target = tally.subject.kernel, tally.subject.target
    if kernel not in KERNELS or not (is_python(target) or target in _targets_of(kernel)):
        return  # the tally is from another project
    now = users_bins(config, target, _space(KERNELS[kernel], target, tally.subject.limits))
    for name, condition in tally.users_bins.items():
        if now.get(name) != condition:
            for record in (tally.bins, tally.hits, tally.obstacles):
                record.pop(name, None)
    for name in now.keys() - tally.bins.keys() - tally.obstacles.keys():
        tally.bins[name] = USERS
        tally.obstacles[name] = Obstacle(Cause.UNMEASURED, USERS)
    tally.users_bins = now
    tally.waived = waived(config, kernel, target, tally.groups)


def check_bins(
    config: Config, isolating_errors: Callable[[str | None], AbstractContextManager[None]]
) -> None:
    """Check each bin and waiver, inside `isolating_errors` of the target that it names."""
    for number, entry in enumerate(config.bins):
        with isolating_errors(entry.target), error_context(f"bins[{number}]"):
            _check_bin(entry, config.bins[:number])
    for number, waiver in enumerate(config.waivers):
        if waiver.target or not catalogue.BROKEN_TARGETS:  # it may name a broken target's bin
            with isolating_errors(waiver.target), error_context(f"waivers[{number}]"):
                _check_waiver(waiver, config)


def _check_bin(entry: BinEntry, earlier: Sequence[BinEntry]) -> None:
    errors, is_readable = [], False
    for kernel, target, space in _scope(entry):
        try:
            _condition(entry, space)
        except UsageError as error:
            errors.append(f"where: {error} (for {kernel.name})")
            continue
        is_readable = True
        taken = [other.name for other in earlier if _applies(other, kernel.name, target)]
        if entry.name != entry.where:  # `--where` could not tell which was meant
            taken += [*space.sources, *kernel.bins.named, *kernel.bins.events]
        if _folded(entry.name) in map(_folded, taken):
            raise UsageError(f"name: {kernel.name} already has a bin or a fact {entry.name!r}")
    if not is_readable:
        raise UsageError(errors[0])


def _check_waiver(entry: WaiverEntry, config: Config) -> None:
    """Reject a waiver that matches no bin, since it is either misspelt or stale."""
    if not (entry.bins or entry.groups):
        raise UsageError("needs the key bins or groups, to say what it waives")
    names: set[str] = set()
    groups: set[str] = set()
    for kernel, target, space in _scope(entry):
        coverage = Coverage(kernel, space, users=users_bins(config, target, space))
        for measured in coverage.measured:
            names.add(measured.name)
            groups.add(measured.group)
        if not (_missing(entry.bins, names) or _missing(entry.groups, groups)):
            return
    if missing := _missing(entry.groups, groups):
        raise unknown("group", missing[0], groups)
    error = unknown("bin", _missing(entry.bins, names)[0], names)
    # Without a near name, the error would list hundreds.
    raise UsageError(str(error).partition(" Choose from")[0] + " `kfuzz coverage` lists the bins.")


def _missing(wanted: Sequence[str], present: set[str]) -> list[str]:
    folded = set(map(_folded, present))
    return [name for name in wanted if _folded(name) not in folded]


def _scope(entry: BinEntry | WaiverEntry) -> Iterator[tuple[Kernel, str, Space]]:
    """Yield each kernel and target that the entry applies to, with their space."""
    with error_context("kernel"):
        kernels = kernels_matching(entry.kernel)
    with error_context("target"):
        only = entry.target and catalogue.target_name(entry.target)
    pairs = [
        (KERNELS[kernel], target)
        for kernel in kernels
        for target in ([only] if only else _targets_of(kernel))
        if is_python(target) or kernel in catalogue.kernels_of(target)
    ]
    if not pairs:
        raise UsageError(f"{only} does not run {entry.kernel}")
    for kernel, target in pairs:
        yield kernel, target, _space(kernel, target)


def _targets_of(kernel: str) -> list[str]:
    names = (*catalogue.USER_TARGETS, *catalogue.BUILT_IN)
    return [name for name in names if kernel in catalogue.kernels_of(name)]


def _space(kernel: Kernel, target: str, limits: str | None = None) -> Space:
    if is_python(target) and limits:
        target = limits
    return Space(kernel.signature, catalogue.limits_of(target, kernel))


def _condition(entry: BinEntry, space: Space) -> str:
    words = words_of(KERNELS[k].signature for k in kernels_matching(entry.kernel))
    return read_condition(entry.where, space, words).text


def _applies(entry: BinEntry | WaiverEntry, kernel: str, target: str) -> bool:
    if entry.target and plain_name(entry.target).lower() != plain_name(target).lower():
        return False
    return kernel in kernels_matching(entry.kernel)


def _folded(name: str) -> str:
    """Return a bin's name in lower case, without spaces or quotes, for comparison."""
    return "".join(name.lower().split()).replace("'", "").replace('"', "")
