"""Twin pairs, shares of variance, and the traces of chains."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyport.numerics.arrays import Floats
from pyport.plots.canvas import GUIDE, INK, literal, panels

_MOST_POINTS = 5_000


def pair_panels(pairs: dict[str, Floats], label: str, categories: list[str]) -> Figure:
    """Draw each zygosity's (pairs, 2) values against each other; categories as a table of counts."""
    figure, grid = panels(len(pairs), height=3.8, width=3.3, sharex=True, sharey=True)
    for axes, (name, values) in zip(grid, pairs.items(), strict=True):
        title = f"{name}: {len(values)} pairs"
        if categories:
            counts = np.zeros((len(categories), len(categories)))
            np.add.at(counts, tuple(values.astype(np.int64).T[::-1]), 1)
            axes.imshow(counts, cmap="Blues", origin="lower", vmin=0, vmax=1.6 * counts.max() + 1)
            for (row, column), count in np.ndenumerate(counts):
                axes.text(column, row, f"{count:.0f}", ha="center", va="center")
            axes.set_xticks(range(len(categories)), list(map(literal, categories)))
            axes.set_yticks(range(len(categories)), list(map(literal, categories)))
        elif len(values) > 2:
            title += f", r = {np.min(np.corrcoef(values.T)):.2f}"
            shown = values[:: len(values) // _MOST_POINTS + 1]
            axes.plot(*shown.T, "o", color=INK, markersize=3, markeredgewidth=0, alpha=0.5)
            axes.axline((0, 0), slope=1, color=GUIDE, linewidth=0.8, linestyle="--")
        axes.set(title=title, xlabel=f"First twin's {literal(label)}")
    grid[0].set_ylabel(f"Second twin's {literal(label)}")
    return figure


def share_bars(table: pd.DataFrame) -> Figure:
    figure, [axes] = panels(1, height=3.4)
    axes.bar(table.index, table.estimate, color=INK, alpha=0.35, width=0.6)
    axes.vlines(table.index, table.lower, table.upper, color=INK)
    axes.plot(table.index, table.estimate, "o", color=INK, markersize=4, clip_on=False)
    axes.set(ylabel="Share of variance, with 95% interval", ylim=(min(table.lower.min(), 0), max(table.upper.max(), 1)))
    return figure


def trace_panels(draws: dict[str, Floats]) -> Figure:
    figure, grid = panels(len(draws), height=2, sharex=True)
    for axes, (name, chains) in zip(grid, draws.items(), strict=True):
        shown = np.arange(0, chains.shape[1], chains.shape[1] // _MOST_POINTS + 1)
        axes.plot(shown, chains[:, shown].T, linewidth=0.3, alpha=0.7)
        axes.set_title(literal(name), fontsize="medium")
    figure.supxlabel("Draw; one colour per chain", fontsize="medium")
    return figure
