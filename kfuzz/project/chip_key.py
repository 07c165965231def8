"""What the key `chip` of a C target implies for its other keys and for its failures."""

from msgspec.structs import replace

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.target import Target
from kfuzz.devices.cv18xx import Cv18xx
from kfuzz.devices.cv18xx.chips import CHIPS, LANE_BYTES, Chip
from kfuzz.project.entries import SourcesEntry, TargetEntry

# The simulator's defects for which a driver is excused, if its output is exactly the model's. No
# likely bug of a driver has the same effect. The runner recognises the others by their commands.
_EXCUSED = ("bf16-fill-integer", "max-pool-floor", "rounding-carry-wraps")


def chip_named(text: str) -> Chip:
    """Return a chip by its name, or by that of its simulator."""
    name = text.lower().removeprefix("sophgo-")
    if name not in CHIPS:
        raise unknown("chip", text, CHIPS)
    return CHIPS[name]


def chip_of(entry: TargetEntry) -> str | None:
    return entry.chip if isinstance(entry, SourcesEntry) else None


def with_chip(entry: SourcesEntry, table: str) -> SourcesEntry:
    """Return the entry with its chip checked. `table` names it in error messages.

    A driver is expected to tile, so `memory` defaults to the chip's local memory.
    """
    if entry.chip is None:
        return entry
    with error_context(f"{table}.chip"):
        chip = chip_named(entry.chip)
    if entry.bare_metal:
        raise UsageError(f"{table}.chip: runs on Sophgo's simulator, so leave out bare_metal")
    return replace(entry, chip=chip.name, memory=entry.memory or chip.lanes * LANE_BYTES)


def simulate(target: Target, chip: str, kernel: str) -> None:
    """Give a driver the simulator's work budget, and excuse it for the simulator's own defects."""
    target.work_budget = min(target.work_budget, Cv18xx.work_budget)
    model = Cv18xx(CHIPS[chip], _EXCUSED)
    if kernel in model.kernels:
        target.modelled_by = model
