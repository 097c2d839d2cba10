"""How fast children grow, by a solution of `growth_norms`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyport.errors import ModelError
from pyport.growth.norms_solution import NormsSolution
from pyport.inference.centiles import Covariates, GrowthReference, read_centiles, read_numbers
from pyport.numerics.arrays import Floats
from pyport.results.table import Table


def _changes(solution: NormsSolution, ages: Floats, interval: float | None, at: Covariates) -> tuple[Floats, Floats]:
    """The changes in the solution's `curves` over an interval, or their slopes."""
    reference = GrowthReference(solution)
    step = 1e-5 * np.ptp(reference.ages())
    ends = (ages - step, ages + step) if interval is None else (ages, ages + interval)
    before, after = (solution.curves(reference.at_ages(own, at)) for own in ends)
    unit = 2 * step if interval is None else 1.0
    return (after[0] - before[0]) / unit, (after[1] - before[1]) / unit


def _scale_lines(solution: NormsSolution) -> list[str]:
    return [] if solution.found.power is None else [f"On the Box-Cox scale, with λ = {solution.found.power:.4g}"]


def child_table(solution: NormsSolution, age: float, at: Covariates) -> Table:
    reference, ages = GrowthReference(solution), read_numbers("age", age)
    if len(ages) > 1:
        raise ModelError("age must be one number.")
    reference.warn_of_extrapolation(ages)
    found, everyone = solution.found, solution.sample.everyone
    slope, column_slopes = _changes(solution, ages, None, at)
    columns = {
        "sampled": solution.sample.sampled,
        "level": solution.curves(reference.at_ages(ages, at))[1][0] @ found.effects,
        "velocity": slope + column_slopes[0] @ found.effects,
    }
    if found.weights is not None:
        columns["weight"] = found.weights
    return Table(
        {name: values[everyone.order] for name, values in columns.items()},
        index=pd.Index(everyone.levels, name=everyone.name),
        heading=[
            f"Expected level, less the mean, and velocity at {reference.age} = {ages[0]:g}",
            *_scale_lines(solution),
        ],
    )


def velocity_table(
    solution: NormsSolution, ages: Any, cent: Sequence[float], interval: float | None, at: Covariates
) -> Table:
    if interval is not None and not (read_numbers("interval", interval) > 0).all():
        raise ModelError(f"interval must be positive, not {interval!r}.")
    reference, ages = GrowthReference(solution), read_numbers("ages", ages)
    reference.warn_of_extrapolation(np.union1d(ages, ages + (interval or 0)))
    mean, columns = _changes(solution, ages, interval, at)
    deviations = solution.deviations(columns, errors=0 if interval is None else 2)
    subject = "true velocity" if interval is None else f"measured change over {interval} units of {reference.age}"
    return Table(
        mean[:, None] + np.outer(deviations, ndtri(read_centiles(cent))),
        index=pd.Index(ages, name=reference.age),
        columns=np.atleast_1d(cent).tolist(),
        heading=[f"Centiles of {subject}", *_scale_lines(solution)],
    )
