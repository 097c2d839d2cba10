"""How much narrower a covariate is within levels than it would be if rows fell into levels by chance."""

import numpy as np

from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.compiled import kernel, subroutine

_FLOOR = 0.01  # A share of the usual variance, below which levels are all alike.
_DEALT_LEVELS = 300


@subroutine
def _has_three_values(values: Floats) -> bool:
    first = other = values[0]
    for i in range(len(values)):
        if values[i] != first and values[i] != other:
            if other != first:
                return True
            other = values[i]
    return False


@subroutine
def _mean_log(variances: Floats, floor: float) -> float:
    total = 0.0
    for i in range(len(variances)):
        total += np.log(max(variances[i], 0.0) + floor)
    return total / len(variances)


@subroutine
def _deal(values: Floats, sizes: Floats, variances: Floats) -> None:
    """Fill `variances` with those of rows drawn at random, in levels of these sizes."""
    state = 1
    for turn in range(len(variances)):
        size = sizes[turn * len(sizes) // len(variances)]
        total = 0.0
        squares = 0.0
        for _ in range(int(size)):
            state = state * 48271 % 2147483647  # Lehmer's generator: the same deal in every run.
            value = values[state * len(values) >> 31] - values[0]
            total += value
            squares += value * value
        variances[turn] = (squares - total * total / size) / (size - 1)


@kernel
def _narrowness(values: Floats, codes: Ints, by_level: Floats, dealt: Floats, enough: float) -> float:
    """Return the mean fall in log variance from dealt levels to real ones, or zero if it is plainly under `enough`."""
    if not _has_three_values(values):
        return 0.0
    sizes, sums, variances = by_level[0], by_level[1], by_level[2]
    total = squares = 0.0
    for i in range(len(values)):
        value = values[i] - values[0]
        level = codes[i]
        sizes[level] += 1.0
        sums[level] += value
        variances[level] += value * value
        total += value
        squares += value * value
    overall = (squares - total * total / len(values)) / len(values)
    kept = 0
    for level in range(len(sizes)):
        size = sizes[level]
        if size > 1:
            sizes[kept], variances[kept] = size, (variances[level] - sums[level] ** 2 / size) / (size - 1)
            kept += 1
    if not kept or np.log(overall) - _mean_log(variances[:kept], _FLOOR * overall) < enough:
        return 0.0
    _deal(values, sizes[:kept], dealt)
    floor = _FLOOR * np.exp(_mean_log(dealt, 1e-6 * overall))  # One extreme level can make `overall` far too large.
    return _mean_log(dealt, floor) - _mean_log(variances[:kept], floor)


def is_narrow_within(values: Floats, codes: Ints, count: int, enough: float) -> bool:
    """Return whether a typical level's log variance is `enough` below that of as many rows drawn at random.

    That is so if the levels differ much in range or in mean, but not if single rows are skewed. Indicators never
    count: a level that they do not vary in says nothing about their effect, rather than little.
    """
    by_level = np.zeros((3, count))
    dealt = np.empty(_DEALT_LEVELS)
    return _narrowness(np.ascontiguousarray(values), codes, by_level, dealt, enough) > enough
