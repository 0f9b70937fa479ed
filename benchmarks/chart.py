"""Draws every row that has been timed beside PyTorch."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

TICKS = {0.1: "0.1x", 1 / 3: "1/3x", 1: "1x", 2: "2x", 10: "10x"}


def draw(speedups: dict[str, list[float]], caption: str, path: Path) -> None:
    """A line for each table, with a dot for each of its rows."""
    figure = Figure(figsize=(9, 1.6 + 0.36 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    for line, ratios in enumerate(speedups.values()):
        heights = line + np.linspace(-0.2, 0.2, len(ratios)) * (len(ratios) > 3)
        dots = axes.scatter(ratios, heights, 14, "tab:blue", alpha=0.6, linewidths=0)
        mean = axes.scatter(statistics.geometric_mean(ratios), line, 260, "black", "|")
    for ratio in (1 / 3, 1, 2):
        axes.axvline(ratio, color="grey", linewidth=0.8, linestyle="-" if ratio == 1 else ":")
    axes.set(xscale="log", xlabel="PyTorch's time over ours: mpsarray is faster to the right")
    axes.set_xticks(list(TICKS), TICKS.values())
    axes.set_yticks(range(len(speedups)), speedups)
    axes.invert_yaxis()
    axes.legend([dots, mean], ["one row", "geometric mean"], loc="center right", labelspacing=1)
    figure.suptitle(caption, fontsize=8)
    figure.savefig(path, dpi=110)
