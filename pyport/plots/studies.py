"""The replicates and the measures of a simulation study."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pyport.plots.canvas import ACCENT, GUIDE, INK, literal, panels

_TARGETS = {
    "bias": 0,
    "relative_bias": 0,
    "relative_se_error": 0,
    "relative_precision": 0,
    "coverage": 0.95,
    "relative_variance": 1,
}
_MARKERS = "os^vDPX*<>"


def box_panels(rows: pd.DataFrame, errors: bool) -> Figure:
    """Draw each method's estimates about the truth, or its standard errors about the empirical one."""
    terms = rows.groupby("term", sort=False)
    figure, grid = panels(len(terms), height=1.4 + 0.35 * rows.method.nunique())
    for axes, (term, own) in zip(grid, terms, strict=True):
        methods = own.groupby("method", sort=False)
        values = [cell["std_error" if errors else "estimate"].dropna() for _, cell in methods]
        style = {"flierprops": {"markersize": 2, "markeredgecolor": GUIDE}, "medianprops": {"color": INK}}
        axes.boxplot(values, orientation="horizontal", widths=0.6, **style)
        places = np.arange(1, len(values) + 1)
        axes.set_yticks(places, [literal(name) for name, _ in methods])
        if errors:
            axes.plot(methods.estimate.std(), places, "D", color=ACCENT, markersize=4)
        else:
            axes.axvline(own.truth.iloc[0], color=ACCENT, linewidth=1)
        axes.set(title=literal(term), ylim=(len(values) + 0.6, 0.4))
    figure.supxlabel(
        "Standard error; red is the empirical one" if errors else "Estimate; red is the truth", fontsize="medium"
    )
    return figure


def zip_panels(rows: pd.DataFrame) -> Figure:
    """Draw every interval, ranked by its distance from the truth. Those that miss should be the top 5%."""
    rows = rows.iloc[np.argsort(pd.factorize(rows.term)[0], kind="stable")]
    cells = rows.dropna(subset=["lower", "upper"]).groupby(["term", "method"], sort=False)
    figure, grid = panels(len(cells), height=2.4, width=2, across=min(rows.method.nunique(), 6), sharey=True)
    for axes, ((term, method), own) in zip(grid, cells, strict=True):
        distance = ((own.lower + own.upper - 2 * own.truth) / (own.upper - own.lower)).abs()
        colours = np.where(distance > 1, ACCENT, INK)
        axes.hlines(100 * distance.rank(pct=True, method="first"), own.lower, own.upper, colors=colours, linewidth=0.4)
        axes.axvline(own.truth.iloc[0], color="white", linewidth=1)
        axes.axhline(95, color="black", linewidth=0.8, linestyle="--")
        axes.set_title(f"{literal(method)}: {(distance <= 1).mean():.1%}", fontsize="medium")
        axes.set_xlabel(literal(term))
    figure.supylabel("Centile of distance from the truth", fontsize="medium")
    return figure


def measure_panels(table: pd.DataFrame, measure: str, x: str) -> Figure:
    """Draw a line per method, with 95% Monte Carlo intervals."""
    terms, numeric = table.groupby("term", sort=False), pd.api.types.is_numeric_dtype(table[x])
    methods, labels = list(table.method.unique()), list(table[x].unique())
    figure, grid = panels(len(terms), height=3.4, width=4.2)
    lines = {}
    for axes, (term, own) in zip(grid, terms, strict=True):
        if measure in _TARGETS:
            axes.axhline(_TARGETS[measure], color=GUIDE, linewidth=0.8, linestyle="--")
        for method, cell in own.sort_values(x).groupby("method") if numeric else own.groupby("method"):
            number = methods.index(method)
            step = np.ptp(labels) / len(labels) if numeric else 3.0
            places = (cell[x] if numeric else cell[x].map(labels.index)) + 0.2 * step * (
                (number + 0.5) / len(methods) - 0.5
            )
            style = {"marker": _MARKERS[number % 10], "color": f"C{number}", "linestyle": "-" if numeric else ""}
            lines[number] = axes.errorbar(
                places, cell.estimate, 1.96 * cell.mcse, markersize=4, linewidth=1, label=literal(method), **style
            )
        if not numeric:
            axes.set_xticks(
                range(len(labels)),
                list(map(literal, labels)),
                rotation=30 * (len(labels) > 2),
                ha="right" if len(labels) > 2 else "center",
            )
        axes.set(title=literal(term), xlabel=literal(x), ylabel=measure.replace("_", " "))
    figure.legend(
        handles=[lines[number] for number in sorted(lines)],
        loc="outside lower center",
        ncols=min(len(lines), 3 * len(grid)),
        frameon=False,
    )
    return figure
