"""Growth charts, worm plots, and comparisons of growth references."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyport.numerics.arrays import Floats
from pyport.plots.canvas import ACCENT, GUIDE, INK, literal, panels

_MOST_POINTS = 20_000


def _ordinal(number: float) -> str:
    ending = "th" if number % 1 or 10 < number < 14 else {1: "st", 2: "nd", 3: "rd"}.get(int(number) % 10, "th")
    return f"{number:g}{ending}"


def growth_chart(
    curves: pd.DataFrame, points: tuple[Floats, Floats], track: tuple[Floats, Floats] | None, label: str, title: str
) -> Figure:
    """A landscape page, which also reads in black and white."""
    figure, [axes] = panels(1, height=7.5, width=9.5)
    step = len(points[0]) // _MOST_POINTS + 1
    alpha = 0.5 if len(points[0]) < 2000 else 0.25
    dots: dict[str, Any] = {"color": GUIDE, "markersize": 2.5, "markeredgewidth": 0}
    axes.plot(points[0][::step], points[1][::step], "o", alpha=alpha, rasterized=True, **dots)
    for centile, curve in curves.items():
        axes.plot(curve, color=INK, linewidth=2 if centile == 50 else 1)
    if track:
        order = np.argsort(track[0])
        axes.plot(track[0][order], track[1][order], "-o", color=ACCENT, markersize=6, linewidth=1.5)
    ends = curves.ffill().iloc[-1].dropna().sort_values()
    gap = 0.022 * np.ptp(axes.get_ylim())
    heights = np.maximum.accumulate(ends.to_numpy() - gap * np.arange(len(ends))) + gap * np.arange(len(ends))
    for centile, height in zip(ends.index, heights - (heights - ends.to_numpy()).mean(), strict=True):
        axes.annotate(
            _ordinal(centile),
            (curves.index[-1], height),
            (5, 0),
            textcoords="offset points",
            color=INK,
            va="center",
            fontsize="small",
        )
    axes.minorticks_on()
    axes.grid(color="0.85", linewidth=0.6)
    axes.grid(which="minor", color="0.95", linewidth=0.4)
    axes.set(xlabel=literal(curves.index.name), ylabel=literal(label), title=literal(title), axisbelow=True)
    return figure


def worm_panels(worms: dict[str, pd.DataFrame]) -> Figure:
    """Each table has `quantile`, `deviation`, `band` and `cubic`."""
    figure, grid = panels(len(worms), across=2 if len(worms) <= 4 else 3, sharex=True, sharey=True)
    for axes, (title, worm) in zip(grid, worms.items(), strict=True):
        shown = worm.iloc[:: len(worm) // _MOST_POINTS + 1]
        axes.plot(shown["quantile"], shown.deviation, "o", color=INK, markersize=2.5, markeredgewidth=0)
        axes.plot(shown["quantile"], np.outer(shown.band, [-1, 0, 1]), color=GUIDE, linewidth=0.8, linestyle="--")
        axes.plot(shown["quantile"], shown.cubic, color=ACCENT)
        reach = max(1.2 * worm.band.max(), 0.1)
        axes.set(title=literal(title), ylim=(-reach, reach))
    figure.supxlabel("Normal quantile", fontsize="medium")
    figure.supylabel("z-score less that quantile", fontsize="medium")
    return figure


def overlaid_densities(samples: dict[str, Floats], label: str, normal: bool) -> Figure:
    figure, [axes] = panels(1, height=4, width=5)
    lowest, highest = np.nanquantile(np.concatenate(list(samples.values())), [0.001, 0.999])
    edges = np.linspace(lowest, highest, 36)
    for name, values in samples.items():
        density = np.histogram(values, edges)[0] / len(values) / (edges[1] - edges[0])
        axes.stairs(density, edges, label=literal(name), linewidth=1.4)
    if normal:
        density = np.exp(-(edges**2) / 2) / (2 * np.pi) ** 0.5
        axes.plot(edges, density, color=GUIDE, linestyle="--", label="standard normal")
    axes.set(xlabel=literal(label), ylabel="Density among the rows fitted")
    axes.legend(frameon=False)
    return figure


def level_velocity_panels(children: dict[str, pd.DataFrame]) -> Figure:
    figure, grid = panels(len(children), height=3.6, sharex=True, sharey=True)
    for axes, (name, table) in zip(grid, children.items(), strict=True):
        for sampled, own in reversed(list(table.iloc[:: len(table) // _MOST_POINTS + 1].groupby("sampled"))):
            style = (
                {"color": INK, "label": "sampled", "alpha": 0.4}
                if sampled
                else {"color": ACCENT, "label": "not sampled"}
            )
            axes.plot(own.level, own.velocity, "o", markersize=3, markeredgewidth=0, **style)
        axes.set(title=literal(name), xlabel="Level")
        axes.legend(frameon=False)
    grid[0].set_ylabel("Velocity")
    return figure


def centile_lines(table: pd.DataFrame, age: str, column: str, label: str) -> Figure:
    """Draw one panel per centile, and in it a line per method."""
    centiles = table.groupby("centile", sort=False)
    figure, grid = panels(len(centiles), height=3.4, sharey=True)
    for axes, (centile, own) in zip(grid, centiles, strict=True):
        for method, line in own.groupby("method", sort=False):
            axes.plot(line[age], line[column], label=literal(method))
        axes.set(title=f"{_ordinal(centile)} centile", xlabel=literal(age))
    grid[0].set_ylabel(label)
    grid[0].legend(frameon=False)
    return figure
