"""Conditional modes of random effects, as labelled tables."""

import numpy as np
import pandas as pd

from pyport.errors import ModelError
from pyport.hints import methods_with_hints
from pyport.numerics.arrays import Floats
from pyport.results.call import remembered
from pyport.results.estimates import name_index
from pyport.results.parts import has, require
from pyport.results.solution import Solution


@methods_with_hints
class Modes(dict[str, pd.DataFrame]):
    """Conditional modes: a frame per grouping factor, with a row per level and a column per effect.

    Attributes:
        condvar: Each factor's (levels, effects, effects) conditional covariances, if they were asked for.
    """

    condvar: dict[str, Floats] | None = None

    @remembered
    def to_frame(self) -> pd.DataFrame:
        """Return R's `as.data.frame(ranef(m))`: one row per factor, effect and level."""
        if self.condvar is None:
            raise ModelError(
                "These random effects have no conditional variances; ranef(condvar=True) adds any that exist."
            )
        frames = []
        for group, modes in self.items():
            variances = self.condvar[group].diagonal(axis1=1, axis2=2)
            columns = {
                "grpvar": group,
                "term": modes.columns.repeat(len(modes)),
                "grp": np.tile(modes.index, modes.shape[1]),
                "condval": modes.to_numpy().T.ravel(),
                "condsd": np.sqrt(np.maximum(variances, 0)).T.ravel(),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)


class LevelCoefficients(dict[str, pd.DataFrame]):
    """Each level's own coefficients: a frame per grouping factor. Unlike a plain dict, it can remember its call."""


def ranef(solution: Solution, condvar: bool) -> Modes:
    effects, result = require(solution.random_effects, "ranef"), Modes()
    groupings = solution.design.groupings
    for name, grouping in groupings.items():
        terms = [term for term in solution.design.random if term.grouping is grouping]
        modes = np.concatenate([effects.modes(term) for term in terms])
        columns = name_index(tuple(column for term in terms for column in term.coding.names))
        result[name] = pd.DataFrame(modes.T[grouping.order], index=grouping.levels, columns=columns)
    if condvar:
        result.condvar = {name: own[groupings[name].order] for name, own in effects.covariances().items()}
    return result


def coef(solution: Solution, equation: str | None) -> pd.Series | dict[str, pd.DataFrame]:
    """As in lme4, a mixed model's are those of each level."""
    fixed = solution.coefficients(equation).series()
    if equation is not None or not has(solution.random_effects):
        return fixed
    effects = ranef(solution, condvar=False)
    only_random = {name: 0.0 for modes in effects.values() for name in modes if name not in fixed}
    fixed = pd.Series(only_random | fixed.to_dict())
    return LevelCoefficients(
        (group, modes.T.groupby(level=0).sum().T.reindex(columns=fixed.index, fill_value=0.0) + fixed)
        for group, modes in effects.items()
    )


def ngrps(solution: Solution) -> dict[str, int]:
    require(solution.random_effects, "ngrps")
    return {name: grouping.count for name, grouping in solution.design.groupings.items()}
