"""Draws every row that has been timed beside PyTorch."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

GUIDES = {1 / 3: "3x slower", 1: "PyTorch", 2: "2x faster"}


def draw(speedups: dict[str, list[float]], caption: str, path: Path) -> None:
    """A line for each table, with a dot for each of its rows."""
    figure = Figure(figsize=(9, 1.6 + 0.36 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    for line, ratios in enumerate(speedups.values()):
        heights = line + np.linspace(-0.2, 0.2, len(ratios)) * (len(ratios) > 3)
        dots = axes.scatter(ratios, heights, 14, "tab:blue", alpha=0.6, linewidths=0)
        mean = axes.scatter(statistics.geometric_mean(ratios), line, 260, "black", "|")
    for ratio, name in GUIDES.items():
        axes.axvline(ratio, color="grey", linewidth=0.8, linestyle="-" if ratio == 1 else ":")
        axes.text(ratio, 1, name, ha="center", va="bottom", transform=axes.get_xaxis_transform())
    axes.set(xscale="log", xlabel="PyTorch's time over ours: mpsarray is faster to the right")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(speedups)), speedups)
    axes.invert_yaxis()
    axes.legend([dots, mean], ["one row", "geometric mean"], loc="lower right")
    figure.suptitle(caption, fontsize=8)
    figure.savefig(path, dpi=110)
