"""Profile likelihoods."""

import pandas as pd
from matplotlib.figure import Figure

from pyport.plots.canvas import GUIDE, INK, literal, panels


def profile_panels(profile: pd.DataFrame) -> Figure:
    """Draw zeta against each parameter. A straight line means that Wald intervals are right."""
    curves = profile.groupby("parameter", sort=False)
    figure, grid = panels(len(curves), height=2.5, width=3, sharey=True)
    for axes, (name, curve) in zip(grid, curves, strict=True):
        for level in (-1.96, 0, 1.96):
            axes.axhline(level, color=GUIDE, linewidth=0.8, linestyle="--" if level else "-")
        axes.plot(curve.value, curve.zeta, color=INK, marker="o" if len(curve) == 1 else None)
        axes.set_xlabel(literal(name))
    figure.supylabel("Signed root of the deviance; dashes mark 95%", fontsize="medium")
    return figure
