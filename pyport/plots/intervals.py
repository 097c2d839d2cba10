"""Estimates with intervals: coefficients, random effects and marginal means."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyport.plots.canvas import GUIDE, INK, literal, panels

_MOST_LABELS = 60


def interval_panels(tables: dict[str, pd.DataFrame], label: str, null: float | None, shared: bool = False) -> Figure:
    """Draw one panel per table of `estimate`, `lower` and `upper`, its index down the side."""
    longest = max(map(len, tables.values()), default=1)
    figure, grid = panels(
        len(tables), height=1.4 + 0.22 * min(longest, 30 if longest > _MOST_LABELS else longest), sharex=shared
    )
    for axes, (title, table) in zip(grid, tables.items(), strict=True):
        places, crowded = np.arange(len(table)), len(table) > _MOST_LABELS
        if null is not None:
            axes.axvline(null, color=GUIDE, linewidth=0.8, linestyle="--")
        axes.hlines(
            places, table.lower, table.upper, color=INK, linewidth=0.4 if crowded else 1.2, alpha=0.4 if crowded else 1
        )
        axes.plot(table.estimate, places, "o", color=INK, markersize=1.5 if crowded else 4)
        axes.set_yticks(*([[]] if crowded else [places, list(map(literal, table.index))]))
        if null == 1 and (table.lower.dropna() > 0).all():  # Ratios.
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(title=literal(title), ylim=(len(table) - 0.4, -0.6))
    figure.supxlabel(literal(label), fontsize="medium")
    return figure
