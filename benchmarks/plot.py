"""Draws docs/detection.svg: the bugs that each tool has found, against cases and against time."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

PLOT = Path(__file__).parent.parent / "docs" / "detection.svg"


class Curve(NamedTuple):
    finds: list[float]  # when each bug was found
    end: float  # when the run ended


def draw(panels: Mapping[str, Mapping[str, Curve]], bugs: int) -> None:
    """Draw one panel for each unit, with one curve for each tool."""
    figure, row = plt.subplots(1, len(panels), figsize=(9, 3.4), sharey=True, layout="tight")
    for axes, (unit, curves) in zip(row, panels.items(), strict=True):
        for tool, (finds, end) in curves.items():
            counts = [*range(1, len(finds) + 1), len(finds)]
            axes.step([*sorted(finds), end], counts, where="post", label=tool)
        axes.set(xscale="log", xlabel=unit, ylim=(0, bugs + 2))
        axes.grid(alpha=0.3)
    row[0].set_ylabel(f"planted bugs found, of {bugs}")
    row[0].legend(loc="upper left")
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kfuzz"}):
        figure.savefig(PLOT, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
