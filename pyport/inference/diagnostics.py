"""Residuals, and the influence of groups or rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, require_choice, warn
from pyport.inference.bootstrap import delete_each, find_units
from pyport.numerics.arrays import Floats
from pyport.numerics.triangular import pseudo_inverse
from pyport.results.estimates import name_index
from pyport.results.parts import has, require
from pyport.results.solution import Solution


@dataclass(frozen=True, eq=False)
class Influence:
    """What deleting each group does. Rows are NaN where the fit without it failed.

    Attributes:
        dfbeta: The coefficients without the group, less those with it.
        dfbetas: The same, in standard errors of the fit without it.
        cooks_distance: By group.
    """

    dfbeta: pd.DataFrame
    dfbetas: pd.DataFrame
    cooks_distance: pd.Series


def residuals(solution: Solution, type: str | None, scaled: bool = False) -> Floats:
    by_type = require(solution.residuals, "residuals")
    type = type or next(iter(by_type))
    require_choice("type", type, by_type)
    return by_type[type]() / require(solution.sigma, "scaled=True") if scaled else by_type[type]()


def influence(solution: Solution, groups: str | None, n_jobs: int) -> Influence:
    units, fixed = find_units(solution, groups, "influence"), solution.fixed

    def measure(without: Solution) -> Floats | None:
        own = without.fixed
        return (
            np.array([own.values - fixed.values, own.errors]) if without.converged and own.kept == fixed.kept else None
        )

    results = delete_each(solution, units, np.argsort(units.order), measure, n_jobs, None)
    if failed := sum(not isinstance(result, np.ndarray) for result in results):
        warn(f"The fit without the group failed for {failed} of {len(results)} groups.", ConvergenceWarning)
    blank = np.full((2, len(fixed)), np.nan)
    changes, errors = np.stack([result if isinstance(result, np.ndarray) else blank for result in results], axis=1)
    distances = (changes @ pseudo_inverse(fixed.covariance.copy(), 1e-15) * changes).sum(axis=1) / max(len(fixed), 1)
    if has(solution.random_effects):  # As lme4 scales them.
        distances *= max(units.count - len(fixed), 0) / units.count or np.nan
    index = solution.design.index if units.name == "row" and groups is None else units.levels
    return Influence(
        pd.DataFrame(changes, index=index, columns=name_index(fixed.names)),
        pd.DataFrame(changes / errors, index=index, columns=name_index(fixed.names)),
        pd.Series(distances, index=index),
    )
