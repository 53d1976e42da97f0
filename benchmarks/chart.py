"""Draws the README's chart."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

PATH = Path(__file__).parents[1] / "docs" / "memory.svg"
COLOURS = "#c0392b", "#777777", "#1a7f4b"


def draw(sizes):
    """`sizes` has MiB by the number of workers, and then by the store's name."""
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "onecopy", "font.size": 9})
    figure = Figure((6.4, 2.3), layout="constrained")
    axes, most = figure.subplots(), max(sizes)
    for name, colour, lift in zip(sizes[most], COLOURS, (0, 8, -3), strict=True):
        axes.plot(list(sizes), [each[name] for each in sizes.values()], "o-", color=colour, markersize=3)
        label = f"{name}: {sizes[most][name]:,.0f}"
        axes.annotate(label, (most, sizes[most][name]), (6, lift), textcoords="offset points", color=colour)
    axes.set(xlabel="forked DataLoader workers", ylabel="MiB for 80 MB of JSON", xticks=list(sizes), ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PATH, metadata={"Date": None, "Creator": None})
