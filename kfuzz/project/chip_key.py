"""What the key `chip` of a C target implies for its other keys and for its failures."""

from msgspec.structs import replace

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.target import Target
from kfuzz.devices.cv18xx import CATALOGUE, HOST_DEFECTS, Cv18xx
from kfuzz.devices.cv18xx.chips import CHIPS, LANE_BYTES
from kfuzz.project.entries import SourcesEntry, TargetEntry

# These defects are the library's ways of taking an illegal command, or are in the vendor's packing.
# A driver that runs into one of those has a bug of its own.
_DRIVERS_FAULT = HOST_DEFECTS | {
    "silent-truncation",
    "illegal-aborts",
    "illegal-dropped",
    "mul-check-ignored",
}


def chip_of(entry: TargetEntry) -> str | None:
    return entry.chip if isinstance(entry, SourcesEntry) else None


def with_chip(entry: SourcesEntry, table: str) -> SourcesEntry:
    """Return the entry with its chip checked. `table` names it in error messages.

    A driver is expected to tile, so `memory` defaults to the chip's local memory.
    """
    if entry.chip is None:
        return entry
    name = entry.chip.lower().removeprefix("sophgo-")
    if name not in CHIPS:
        raise UsageError(f"{table}.chip: {unknown('chip', entry.chip, CHIPS)}")
    if entry.bare_metal:
        raise UsageError(f"{table}.chip: runs on Sophgo's simulator, so leave out bare_metal")
    return replace(entry, chip=name, memory=entry.memory or CHIPS[name].lanes * LANE_BYTES)


def simulate(target: Target, chip: str, kernel: str) -> None:
    """Give a driver the simulator's work budget, and excuse it for the simulator's own defects."""
    target.work_budget = min(target.work_budget, Cv18xx.work_budget)
    model = Cv18xx(CHIPS[chip], {defect.name for defect in CATALOGUE} - _DRIVERS_FAULT)
    if kernel in model.kernels:
        target.modelled_by = model
