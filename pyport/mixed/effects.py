"""Random effects and their variances as labelled tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ModelError
from pyport.formula.model_formula import RandomTerm
from pyport.numerics.arrays import Floats
from pyport.numerics.covariance import Structure

VARCORR_COLUMNS = ("grp", "var1", "var2", "vcov", "sdcor")
VarianceRow = tuple[str, str | None, str | None, float, float]


def tidy_variances(rows: Sequence[VarianceRow]) -> list[tuple[Any, ...]]:
    """Return the leading cells of `tidy`, with broom.mixed's names."""
    return [
        ("ran_pars", group, f"cor__{first}.{second}" if second else f"sd__{first or 'Observation'}", value)
        for group, first, second, _, value in rows
    ]


def tidy_with_errors(rows: Sequence[VarianceRow], covariance: Floats, errors: Floats) -> list[tuple[Any, ...]]:
    """Add standard errors by the delta method from the variances' `covariance`; none where their `errors` are NaN."""
    place = {row[:2]: i for i, row in enumerate(rows) if row[2] is None}
    slopes = np.zeros(covariance.shape)
    variances = np.array([row[3] for row in rows])
    with np.errstate(divide="ignore", invalid="ignore"):
        for i, (group, first, second, _, value) in enumerate(rows):
            pair = [place[group, first], place[group, second or first]]
            slopes[i, pair] = -0.5 * value / variances[pair] if second else 0.0
            slopes[i, i] = variances[pair].prod() ** -0.5 if second else 0.5 / np.sqrt(variances[i])
        found = np.sqrt((np.nan_to_num(slopes, posinf=0, neginf=0) @ covariance * slopes).sum(axis=1)) + 0 * errors
    return [(*row, error) for row, error in zip(tidy_variances(rows), found.tolist(), strict=True)]


@dataclass(frozen=True, slots=True, eq=False)
class TermCovariance:
    term: RandomTerm
    group: str  # Unique among the terms.
    names: tuple[str, ...]
    covariance: Floats

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def structure(self) -> Structure:
        return self.term.sized(len(self.names))

    @property
    def correlation(self) -> Floats:
        """NaN where a variance is zero and the correlation is free."""
        return self.structure.correlation(self.covariance)

    def free_parameters(self) -> list[float]:
        """Return the deviations that are estimated, then the correlations."""
        return self.structure.free_parameters(self.covariance).tolist()

    def rows(self) -> Iterator[VarianceRow]:
        """Yield the variances, then the covariances."""
        for name, variance in zip(self.names, self.covariance.diagonal().tolist(), strict=True):
            yield self.group, name, None, variance, variance**0.5
        correlation = self.correlation.tolist()
        for i, first in enumerate(self.names):
            for j in range(i + 1, len(self.names)):
                yield self.group, first, self.names[j], self.covariance[i, j], correlation[i][j]


def unique_group_names(names: Sequence[str]) -> list[str]:
    """Name terms as lme4 does: if any factor has two, all names are made syntactic and repeats numbered."""
    if len(set(names)) == len(names):
        return list(names)
    syntactic = [re.sub(r"^(?![^\W\d_]|\.(?!\d))", "X", name) for name in names]
    syntactic = [re.sub(r"[^\w.]", ".", name) for name in syntactic]
    unique: list[str] = []
    for name in syntactic:
        candidate, number = name, 0
        while candidate in unique or (number and candidate in syntactic):
            number += 1
            candidate = f"{name}.{number}"
        unique.append(candidate)
    return unique


class RandomEffects(dict[str, pd.DataFrame]):
    """Conditional modes: a frame per grouping factor, with a row per level and a column per effect.

    `condvar` holds each factor's (levels, effects, effects) conditional covariances, if they were asked for.
    """

    condvar: dict[str, Floats] | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return R's `as.data.frame(ranef(m))`: one row per factor, effect and level."""
        if self.condvar is None:
            raise ModelError("These random effects have no conditional variances. Call ranef(condvar=True).")
        frames = [
            pd.DataFrame(
                {
                    "grpvar": group,
                    "term": modes.columns.repeat(len(modes)),
                    "grp": np.tile(modes.index, modes.shape[1]),
                    "condval": modes.to_numpy().T.ravel(),
                    "condsd": np.sqrt(np.maximum(self.condvar[group].diagonal(axis1=1, axis2=2), 0)).T.ravel(),
                }
            )
            for group, modes in self.items()
        ]
        return pd.concat(frames, ignore_index=True)
