"""The section that measures speed and memory, as ratios within one run."""

from statistics import median

import feedback_speed
import live_rtl
import native
import reference_speed
import resources
from results import table

from sections.common import SEEDS, Figures


def ratios() -> Figures:
    scaling, memory = zip(*map(resources.scaling_and_memory, SEEDS), strict=True)
    sanitized = median(native.ratios(SEEDS))
    feedback = median(clock for clock, _ in feedback_speed.ratios(SEEDS))
    live = median(live_rtl.ratios(SEEDS))
    yield table(
        ("", "Ratio"),
        *(
            (f"Speed of the {name} reference, relative to C", f"{ratio:.2f}")
            for name, ratio in reference_speed.ratios().items()
        ),
        ("Speed of two workers, relative to one", f"{median(scaling):.2f}"),
        ("Peak memory of 10,000 cases, relative to 1,000", f"{median(memory):.2f}"),
        ("Speed of a C target with sanitizers, relative to a direct call", f"{sanitized:.2f}"),
        ("Speed of a C target with feedback, relative to without", f"{feedback:.2f}"),
        ("Speed of a live cocotb simulator, relative to one started for each case", f"{live:.0f}"),
    )
